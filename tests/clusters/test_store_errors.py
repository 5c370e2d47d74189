"""The proxy in front of the store, and the errors that it answers with."""

import os
import shutil
from collections import Counter

import pytest
from botocore.exceptions import BotoCoreError, ClientError, ResponseStreamingError

from pytest_raytrain.faults.plan import ERRORS, Fault
from pytest_raytrain.faults.store_faults import ErrorDraws
from pytest_raytrain.storage.proxy import proxy_for
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.storage.store import cached_client

DATA = os.urandom(12 * 2**20)  # pyarrow uploads this much in two parts.


@pytest.fixture(scope="module", params=["moto", "minio"])
def server(request):
    if request.param == "minio" and not shutil.which("minio") and not os.environ.get("CI"):
        pytest.skip("needs minio")
    with open_storage(request.param, None) as storage:
        yield storage.store


@pytest.fixture
def proxy(server):
    with proxy_for(server) as running:
        yield running


@pytest.mark.parametrize("name", ["plain", "a b+c%20é?#"])
def test_both_clients_work_through_it(server, proxy, name):
    store = proxy.store
    assert store.endpoint != server.endpoint
    with store.filesystem.open_output_stream(store.path(name)) as file:
        file.write(DATA)
    assert store.client.get_object(Bucket=store.bucket, Key=store.key(name))["Body"].read() == DATA
    store.client.put_object(Bucket=store.bucket, Key=store.key(name), Body=DATA[::-1])
    for one in (store, server):
        with one.filesystem.open_input_file(store.path(name)) as file:
            assert (file.size(), file.read_at(9, 5)) == (len(DATA), DATA[::-1][5:14])


def test_a_client_meets_each_error_as_s3_gives_it(server, proxy):
    client, where = cached_client(proxy.store, 30, 1), {"Bucket": server.bucket, "Key": "whole"}
    client.put_object(**where, Body=DATA)
    for error, status, code in [("throttle", 503, "SlowDown"), ("internal", 500, "InternalError")]:
        proxy.choose = lambda error=error: error
        with pytest.raises(ClientError, match=code) as caught:
            client.put_object(**where, Body=b"other")
        assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == status
    proxy.choose = lambda: "cut"
    with pytest.raises(ResponseStreamingError, match=f"{len(DATA) // 2} bytes read"):
        client.get_object(**where)["Body"].read()
    with pytest.raises(BotoCoreError):
        client.put_object(**where, Body=DATA[::-1])
    proxy.choose = None
    assert client.get_object(**where)["Body"].read() == DATA


def test_the_seed_decides_which_requests_fail():
    def draws(seed):
        errors = ErrorDraws(Fault("s3_errors", 0, seconds=1, rate=0.3, seed=seed, errors=ERRORS))
        return [errors.next() for _ in range(3000)]

    assert draws(1) == draws(1) != draws(2)
    assert all(draws(seed)[0] for seed in range(5))
    shares = {error: count / 3000 for error, count in Counter(draws(1)).items()}
    assert shares == pytest.approx({None: 0.7, **dict.fromkeys(ERRORS, 0.1)}, abs=0.02)
