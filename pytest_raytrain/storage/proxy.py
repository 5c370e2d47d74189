"""A proxy on loopback in front of an embedded store, which can answer with errors."""

import asyncio
import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import aiohttp
from aiohttp import web
from yarl import URL

from pytest_raytrain.storage.store import S3Store

# Each error has the status, the code and the message that AWS gives.
_ANSWERS = {
    "throttle": (503, "SlowDown", "Please reduce your request rate."),
    "internal": (500, "InternalError", "We encountered an internal error. Please try again."),
}
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "expect"}


class StoreProxy:
    def __init__(self, store: S3Store) -> None:
        self.store = store
        """The same bucket, reached through the proxy."""
        self.choose: Callable[[], str | None] | None = None
        """A function that gives each request `throttle`, `internal`, `cut`, or None to pass."""
        self._upstream = store.endpoint
        self._client: aiohttp.ClientSession

    async def start(self) -> web.ServerRunner:
        self._client = aiohttp.ClientSession(
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            timeout=aiohttp.ClientTimeout(),
        )
        server = web.Server(self._answer, auto_decompress=False, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        endpoint = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.store = dataclasses.replace(self.store, endpoint=endpoint)
        return runner

    async def stop(self, runner: web.ServerRunner) -> None:
        await runner.cleanup()
        await self._client.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        error = await asyncio.to_thread(choose) if (choose := self.choose) else None
        try:
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if error == "cut" and request.method != "GET":
                await request.content.read((request.content_length or 0) // 2)
                return _hang_up(request)
            body = await request.content.read()
            if error in _ANSWERS:
                status, code, message = _ANSWERS[error]
                text = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
                return web.Response(status=status, text=text, content_type="application/xml")
            return await self._forward(request, body, cut=error == "cut")
        except (aiohttp.ClientError, ConnectionError):
            return _hang_up(request)  # One side has gone, as a killed worker does.

    async def _forward(
        self, request: web.BaseRequest, body: bytes, *, cut: bool
    ) -> web.StreamResponse:
        # The path and the Host header are signed, so they stay as they are.
        url = URL(f"{self._upstream}{request.raw_path}", encoded=True)
        async with self._client.request(
            request.method, url, headers=_passed_on(request), data=body or None
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers=_passed_on(answer))
            await response.prepare(request)
            if cut:
                whole = await answer.read()
                await response.write(whole[: len(whole) // 2])
                _hang_up(request)
            else:
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return response


@contextmanager
def proxy_for(store: S3Store) -> Iterator[StoreProxy]:
    proxy, loop = StoreProxy(store), asyncio.new_event_loop()
    runner = loop.run_until_complete(proxy.start())
    thread = threading.Thread(target=loop.run_forever, name="raytrain-s3-proxy", daemon=True)
    thread.start()
    try:
        yield proxy
    finally:
        asyncio.run_coroutine_threadsafe(proxy.stop(runner), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _passed_on(message: web.BaseRequest | aiohttp.ClientResponse) -> list[tuple[str, str]]:
    return [pair for pair in message.headers.items() if pair[0].lower() not in _HOP_BY_HOP]


def _hang_up(request: web.BaseRequest) -> web.StreamResponse:
    if request.transport:
        request.transport.close()
    return web.Response()
