"""A store of the user's own. Here it is a server on loopback that the test starts."""

import os

import pytest
from builders import picture

from pytest_raytrain import RaytrainError
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.storage.store import list_objects


@pytest.fixture(scope="module")
def theirs():
    with open_storage("moto", None) as storage:
        yield storage.store


@pytest.fixture(autouse=True)
def credentials(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "user")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "very-secret")


@pytest.mark.parametrize("kind", ["url", "aws"])
def test_we_write_and_remove_only_our_own_prefix(theirs, kind, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", theirs.endpoint)
    for key in ("scratch/keep", "scratch/raytrain-another-run/keep", "photos/cat/a.jpg"):
        theirs.client.put_object(Bucket=theirs.bucket, Key=key, Body=picture(1))
    before = list_objects(theirs, theirs.bucket, "")
    with open_storage(
        "aws" if kind == "aws" else theirs.endpoint, "s3://raytrain/scratch/"
    ) as ours:
        assert ours.store.endpoint == theirs.endpoint
        corpus = ours.stage_images("s3://raytrain/photos", 10)
        assert ours.store.filesystem.open_input_file(corpus.jpeg_files()[0]).read() == picture(1)
        added = list_objects(theirs, theirs.bucket, "").keys() - before.keys()
        assert len(added) == 2
        assert all(key.startswith(ours.store.key()) for key in added)
        assert ours.store.prefix.startswith("scratch/raytrain-")
        assert "very-secret" not in repr(ours)
    assert list_objects(theirs, theirs.bucket, "") == before


@pytest.mark.parametrize(
    ("endpoint", "location", "message"),
    [
        (None, None, "say where we may write"),
        (None, "s3://nowhere/x", r"s3://nowhere/x .*the bucket does not exist"),
        ("http://127.0.0.1:1", "s3://raytrain", r"at http://127\.0\.0\.1:1: Could not connect"),
    ],
)
def test_a_store_that_cannot_be_used_says_why(theirs, endpoint, location, message):
    with (
        pytest.raises(RaytrainError, match=message),
        open_storage(endpoint or theirs.endpoint, location),
    ):
        pass


def test_missing_credentials_are_named(theirs, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with (
        pytest.raises(RaytrainError, match="Found no credentials"),
        open_storage(theirs.endpoint, "s3://b"),
    ):
        pass


def test_a_missing_minio_says_where_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RaytrainError, match="minio-server"), open_storage("minio", None):
        pass
