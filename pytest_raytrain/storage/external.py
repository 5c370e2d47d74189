"""A store of the user's own. We write under one new prefix, and remove only that."""

import dataclasses
import logging
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import botocore.session
from botocore.exceptions import BotoCoreError, ClientError
from pyarrow.fs import FileSelector

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import (
    S3Store,
    cached_client,
    explained,
    list_objects,
    split_uri,
    write_object,
)

_THREADS = 16
_log = logging.getLogger(__name__)


def connect(choice: str, storage: str | None) -> S3Store:
    """Returns a store with a new prefix under `storage`. `choice` is `aws` or an endpoint's URL."""
    if storage is None or not storage.startswith("s3://"):
        raise RaytrainError(
            f"With --raytrain-s3={choice}, say where we may write: "
            "--raytrain-storage=s3://bucket/prefix."
        )
    bucket, parent = split_uri(storage)
    run_folder = f"raytrain-{time.strftime('%Y%m%d', time.gmtime())}-{uuid.uuid4().hex[:12]}"
    try:
        store = _configured(choice, bucket, f"{parent}/{run_folder}".lstrip("/"))
    except BotoCoreError as error:
        raise RaytrainError(f"Could not find credentials for {choice}: {error}") from None
    return located(store, bucket, parent)


def check_through_pyarrow(store: S3Store) -> None:
    """Warns if pyarrow cannot list the store. That is no error, as a test may need only boto3."""
    try:
        store.filesystem.get_file_info(FileSelector(store.path(), allow_not_found=True))
    except OSError as error:
        _log.warning(
            "boto3 can list s3://%s, but pyarrow, which Ray reads and writes with, cannot: %s "
            "pyarrow looks for credentials in fewer places. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, for example with `aws configure export-credentials`.",
            store.path(),
            error,
        )


def put(choice: str, storage: str, name: str, data: bytes) -> str:
    """Writes an object beside the run's prefix, so that it stays after the run. Returns its URI."""
    store, (bucket, parent) = connect(choice, storage), split_uri(storage)
    key = f"{parent}/{name}".lstrip("/")
    write_object(store, key, data)
    return f"s3://{bucket}/{key}"


def located(store: S3Store, bucket: str, prefix: str) -> S3Store:
    """Returns the store with that bucket's region, which pyarrow does not find by itself."""
    # The request is not retried, so that a dead endpoint or a missing bucket shows at once.
    with explained(store, f"list s3://{bucket}/{prefix}"):
        answer = cached_client(store._renewed(), read_timeout_s=10, attempts=1).list_objects_v2(
            Bucket=bucket, Prefix=f"{prefix}/".lstrip("/"), MaxKeys=1
        )
    region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return dataclasses.replace(store, region=region) if region else store


def _configured(choice: str, bucket: str, prefix: str) -> S3Store:
    core = botocore.session.get_session()
    if choice != "aws":
        # An instance's role is no use at another endpoint, so do not go asking for one.
        core.get_component("credential_provider").remove("iam-role")
    session = boto3.Session(botocore_session=core)
    credentials = session.get_credentials()
    if credentials is None:
        raise RaytrainError(
            f"Found no credentials for --raytrain-s3={choice}. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    region = session.region_name or "us-east-1"
    if choice == "aws":
        # pyarrow does not read the endpoints that boto3's configuration may name.
        url = session.client("s3", region_name=region).meta.endpoint_url
        endpoint = None if url.endswith(".amazonaws.com") and ".vpce." not in url else url
        return S3Store(kind="aws", endpoint=endpoint, bucket=bucket, prefix=prefix, region=region)
    keys = credentials.get_frozen_credentials()
    return S3Store(
        kind="url",
        endpoint=choice,
        bucket=bucket,
        prefix=prefix,
        region=region,
        access_key=keys.access_key,
        secret_key=keys.secret_key,
        session_token=keys.token,
        _credentials=credentials,
    )


def remove_own_prefix(store: S3Store) -> None:
    _abort_uploads(store)
    keys = list_objects(store, store.bucket, store.prefix)
    # Each object gets a request, since servers differ on the checksum that a batch delete needs.
    with explained(store, f"remove s3://{store.path()}"), ThreadPoolExecutor(_THREADS) as threads:
        list(
            threads.map(lambda key: store.client.delete_object(Bucket=store.bucket, Key=key), keys)
        )


def _abort_uploads(store: S3Store) -> None:
    """Removes the unfinished uploads of killed workers, which no listing shows but are billed."""
    try:
        paginator = store.client.get_paginator("list_multipart_uploads")
        pages = list(paginator.paginate(Bucket=store.bucket, Prefix=store.key()))
        if "minio" in pages[0]["ResponseMetadata"]["HTTPHeaders"].get("server", "").lower():
            # MinIO takes a prefix for a whole key, and finds nothing.
            pages = list(paginator.paginate(Bucket=store.bucket))
        for upload in (upload for page in pages for upload in page.get("Uploads", ())):
            if upload["Key"].startswith(store.key()):
                store.client.abort_multipart_upload(
                    Bucket=store.bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                )
    except (BotoCoreError, ClientError) as error:
        _log.warning(
            "Could not remove unfinished uploads under s3://%s: %s. Allow "
            "s3:ListBucketMultipartUploads and s3:AbortMultipartUpload, or give the prefix a "
            "lifecycle rule for them.",
            store.path(),
            error,
        )
