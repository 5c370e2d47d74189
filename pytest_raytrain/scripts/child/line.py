"""The script's end of the socket to pytest."""

import contextlib
import logging
import os
import queue
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Client

from pytest_raytrain.scripts.messages import EndJob, FitOrder, Launch, News, Started, Warned


class Line(logging.Handler):
    """Sends news and takes orders. As a logging handler, it sends our warnings to the summary."""

    def __init__(self, address: str) -> None:
        super().__init__(logging.WARNING)
        self._connection, self._sending = Client(address, "AF_UNIX"), threading.RLock()
        self._pid = os.getpid()
        self.launch: Launch = self._connection.recv()
        self.fit_orders: queue.SimpleQueue[FitOrder] = queue.SimpleQueue()
        self.on_end_of_job: Callable[[], None] = lambda: None
        self.send(Started(self._pid))
        threading.Thread(target=self._take_orders, name="raytrain-orders", daemon=True).start()

    def send(self, news: News) -> None:
        # A fork of the script, such as a DataLoader's worker, has nothing to say.
        if os.getpid() == self._pid:
            with self._sending, contextlib.suppress(OSError):
                self._connection.send(news)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Warned(record.getMessage()))

    def _take_orders(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while order := self._connection.recv():
                if isinstance(order, EndJob):
                    self.on_end_of_job()
                else:
                    self.fit_orders.put(order)
        # Whoever killed the command meant to end the script.
        os.kill(self._pid, signal.SIGTERM)
