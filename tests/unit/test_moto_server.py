"""The embedded server answers a repeated read from a copy, which must be what moto holds."""

import pytest
from botocore.exceptions import ClientError

from pytest_raytrain.storage.session import open_storage


@pytest.fixture(scope="module")
def store():
    with open_storage("moto", None) as storage:
        yield storage.store


@pytest.fixture
def place(store, request):
    """An object that has been read once."""
    place = {"Bucket": store.bucket, "Key": store.key(f"a b+é/{request.node.name}")}
    store.client.put_object(**place, Body=b"0123456789", Metadata={"mine": "kept"})
    assert read(store, place) == b"0123456789"
    return place


def read(store, place, **options):
    return store.client.get_object(**place, **options)["Body"].read()


@pytest.mark.parametrize(
    ("wanted", "part"), [("2-4", b"234"), ("7-", b"789"), ("-2", b"89"), ("8-99", b"89")]
)
def test_a_range_is_cut_from_the_copy(store, place, wanted, part):
    answer = store.client.get_object(**place, Range=f"bytes={wanted}")
    assert (answer["Body"].read(), answer["Metadata"]) == (part, {"mine": "kept"})
    # moto closes the connection after each answer of its own.
    assert "connection" not in answer["ResponseMetadata"]["HTTPHeaders"]
    assert store.client.head_object(**place)["ContentLength"] == 10


@pytest.mark.parametrize(
    ("options", "code"),
    [({"Range": "bytes=10-"}, "InvalidRange"), ({"IfMatch": "other"}, "PreconditionFailed")],
)
def test_a_read_that_moto_refuses_is_refused(store, place, options, code):
    with pytest.raises(ClientError, match=code):
        read(store, place, **options)


@pytest.mark.parametrize("content", [b"", b"other"])
def test_a_write_through_either_library_replaces_the_copy(store, place, content):
    with store.filesystem.open_output_stream("{Bucket}/{Key}".format(**place)) as file:
        file.write(content)
    assert [read(store, place), read(store, place)] == [content] * 2
    store.client.put_object(**place, Body=b"again")
    assert store.filesystem.open_input_file("{Bucket}/{Key}".format(**place)).read() == b"again"


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_a_deleted_object_is_gone(store, place, in_a_batch):
    if in_a_batch:
        objects = {"Objects": [{"Key": place["Key"]}]}
        store.client.delete_objects(Bucket=store.bucket, Delete=objects)
    else:
        store.client.delete_object(**place)
    with pytest.raises(ClientError, match="NoSuchKey"):
        read(store, place)
