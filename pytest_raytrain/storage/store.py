"""An S3 store, in a form that can be sent to Ray workers."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError
from pyarrow import fs

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.filesystems import PrefixFileSystem

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CONNECT_TIMEOUT_S = 3
_READ_TIMEOUT_S = 30
_ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class S3Store:
    """Write under `bucket` and `prefix`, which belong to this run and are removed after it."""

    kind: str
    """The kind of store, which is `moto`, `minio`, `aws` or `url`."""
    endpoint: str | None
    """The server's URL, or None for AWS itself."""
    bucket: str
    prefix: str
    region: str
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    """On AWS the keys and the token are None, and each process finds its own credentials."""
    _credentials: Credentials | None = field(default=None, repr=False, compare=False)
    """The source that renews the keys before they expire. Only the driver has it."""

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self._renewed()))

    def _renewed(self) -> "S3Store":
        if self._credentials is None:
            return self
        with explained(self, "renew the credentials"):
            keys = self._credentials.get_frozen_credentials()
        return replace(
            self,
            access_key=keys.access_key,
            secret_key=keys.secret_key,
            session_token=keys.token,
            _credentials=None,
        )

    @property
    def client(self) -> "S3Client":
        """A boto3 client, made once in each process."""
        return cached_client(self._renewed(), read_timeout_s=_READ_TIMEOUT_S, attempts=_ATTEMPTS)

    @property
    def filesystem(self) -> fs.S3FileSystem:
        """A pyarrow filesystem, for Ray Data's `filesystem=`."""
        keys = self._renewed()
        options = {
            "access_key": keys.access_key,
            "secret_key": keys.secret_key,
            "session_token": keys.session_token,
            "region": self.region,
            "connect_timeout": _CONNECT_TIMEOUT_S,
            "request_timeout": _READ_TIMEOUT_S,
        }
        if self.endpoint:
            url = urlsplit(self.endpoint)
            options |= {"endpoint_override": url.netloc, "scheme": url.scheme}
        if self._embedded:
            return fs.S3FileSystem(**options)
        return PrefixFileSystem(self._put_marker, options)

    def _put_marker(self, folder: str) -> None:
        bucket, key = split_uri(folder)
        if key:
            with explained(self, f"make the folder s3://{bucket}/{key}"):
                self.client.put_object(Bucket=bucket, Key=f"{key}/")

    @property
    def _embedded(self) -> bool:
        return self.kind in ("moto", "minio")

    def key(self, name: str = "") -> str:
        """Returns an object's key under the run's prefix, for `client`."""
        return f"{self.prefix}/{name}"

    def path(self, name: str = "") -> str:
        """Returns an object's bucket and key as one path, for `filesystem`."""
        return f"{self.bucket}/{self.key(name)}"


@functools.lru_cache(maxsize=8)
def cached_client(store: S3Store, read_timeout_s: float, attempts: int) -> "S3Client":
    is_third_party = store.endpoint and not store._embedded
    config = Config(
        connect_timeout=_CONNECT_TIMEOUT_S,
        read_timeout=read_timeout_s,
        retries={"mode": "standard", "total_max_attempts": attempts},
        max_pool_connections=16,
        # The default "auto" mode of some profiles asks the instance's metadata service.
        defaults_mode="legacy",  # type: ignore[arg-type]
        s3={"addressing_style": "path"} if store.endpoint else None,
        # Not every S3 server takes the checksums that AWS's own does.
        request_checksum_calculation="when_required" if is_third_party else None,
        proxies={} if store._embedded else None,
    )
    return boto3.Session().client(
        "s3",
        endpoint_url=store.endpoint,
        region_name=store.region,
        aws_access_key_id=store.access_key,
        aws_secret_access_key=store.secret_key,
        aws_session_token=store.session_token,
        config=config,
    )


def list_objects(store: S3Store, bucket: str, prefix: str) -> dict[str, int]:
    """Returns the size of every object by key. The prefix `train` does not match `train_old/`."""
    folder = prefix.rstrip("/") + "/" if prefix.strip("/") else ""
    with explained(store, f"list s3://{bucket}/{folder}"):
        pages = store.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=folder)
        return {entry["Key"]: entry["Size"] for page in pages for entry in page.get("Contents", ())}


def read_object(store: S3Store, bucket: str, key: str) -> bytes:
    with explained(store, f"read s3://{bucket}/{key}"):
        return store.client.get_object(Bucket=bucket, Key=key)["Body"].read()


def write_object(store: S3Store, key: str, data: bytes) -> None:
    with explained(store, f"write s3://{store.bucket}/{key}"):
        store.client.put_object(Bucket=store.bucket, Key=key, Body=data)


def split_uri(uri: str) -> tuple[str, str]:
    # A URL parser would not do, since `#`, `?` and `%` are ordinary characters in a key.
    bucket, _, prefix = uri.removeprefix("s3://").partition("/")
    return bucket, prefix.strip("/")


@contextmanager
def explained(store: S3Store, action: str) -> Iterator[None]:
    """Turns an error of boto3 into one that names the action and the store."""
    where = f"Could not {action} at {store.endpoint or 'AWS'}"
    try:
        yield
    except ClientError as error:
        detail = error.response.get("Error", {})
        code = detail.get("Code")
        reason = "the bucket does not exist" if code == "NoSuchBucket" else detail.get("Message")
        raise RaytrainError(f"{where}: {reason} ({code}).") from None
    except BotoCoreError as error:
        raise RaytrainError(f"{where}: {error}") from None
