"""A store of the user's own. We write under one new prefix, and remove only that."""

import dataclasses
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import botocore.session
from botocore.exceptions import BotoCoreError

from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.storage.store import (
    S3Store,
    cached_client,
    explained,
    list_objects,
    split_uri,
)

_THREADS = 16


def connect(choice: str, storage: str | None) -> S3Store:
    """`choice` is `aws` or an endpoint's URL."""
    if storage is None or not storage.startswith("s3://"):
        raise RaytrainError(
            f"With --raytrain-s3={choice}, say where we may write: "
            "--raytrain-storage=s3://bucket/prefix."
        )
    bucket, parent = split_uri(storage)
    own = f"raytrain-{time.strftime('%Y%m%d', time.gmtime())}-{uuid.uuid4().hex[:12]}"
    try:
        store = _configured(choice, bucket, f"{parent}/{own}".lstrip("/"))
    except BotoCoreError as error:
        raise RaytrainError(f"Could not find credentials for {choice}: {error}") from None
    return located(store, bucket, parent)


def located(store: S3Store, bucket: str, prefix: str) -> S3Store:
    """The store, in that bucket's region: boto3 follows a bucket there, pyarrow must be told."""
    # One impatient request, so that a dead endpoint or a missing bucket shows now.
    with explained(store, f"list s3://{bucket}/{prefix}"):
        answer = cached_client(store, 10, 1).list_objects_v2(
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
        endpoint = session.client("s3", region_name=region).meta.endpoint_url
        own = None if endpoint.endswith(".amazonaws.com") and ".vpce." not in endpoint else endpoint
        return S3Store(kind="aws", endpoint=own, bucket=bucket, prefix=prefix, region=region)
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
    )


def remove_own_prefix(store: S3Store) -> None:
    """One request an object: servers differ on the checksum that a batch delete needs."""
    keys = list_objects(store, store.bucket, store.prefix)
    with explained(store, f"remove s3://{store.path()}"), ThreadPoolExecutor(_THREADS) as threads:
        list(
            threads.map(lambda key: store.client.delete_object(Bucket=store.bucket, Key=key), keys)
        )
