"""S3 servers that we start ourselves, on loopback."""

import os
import secrets
import shutil
import socket

from botocore.exceptions import BotoCoreError, ClientError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.process.service import Service, python_module
from pytest_raytrain.storage.store import S3Store, cached_client


def start_server(kind: str) -> tuple[S3Store, Service]:
    minio = shutil.which("minio")
    if kind == "minio" and minio is None:
        raise RaytrainError(
            "--raytrain-s3=minio needs a `minio` program on PATH. "
            "conda-forge has it as the package minio-server."
        )
    port = _free_port()
    store = S3Store(
        kind=kind,
        endpoint=f"http://127.0.0.1:{port}",
        bucket="raytrain",
        prefix="run",
        region="us-east-1",
        access_key="raytrain",
        secret_key=secrets.token_hex(16),
    )
    service = Service(f"The {kind} server")
    # Settings meant for the user's own servers must not reach this one.
    prefixes = ("AWS_", "MINIO_", "MOTO_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    env |= {"TMPDIR": str(service.folder), "AWS_EC2_METADATA_DISABLED": "true"}
    if kind == "minio":
        command = [str(minio), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
        command += [str(service.folder / "data")]
        env |= {
            "HOME": str(service.folder),
            "MINIO_ROOT_USER": str(store.access_key),
            "MINIO_ROOT_PASSWORD": str(store.secret_key),
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_PROMETHEUS_AUTH_TYPE": "public",
            # Its background scan would land in the middle of a round.
            "MINIO_SCANNER_SPEED": "slowest",
        }
    else:
        command = python_module("pytest_raytrain.storage.moto_server", str(port))
    service.start(command, env)
    service.wait_until(lambda: _make_bucket(store))
    return store, service


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _make_bucket(store: S3Store) -> bool | None:
    """Returns True once the bucket exists, and None while the server is not ready."""
    client = cached_client(store, read_timeout_s=10, attempts=1)
    try:
        client.create_bucket(Bucket=store.bucket)
    except BotoCoreError:
        return None
    except ClientError as error:
        if error.response["Error"]["Code"] != "BucketAlreadyOwnedByYou":
            return None
    return True
