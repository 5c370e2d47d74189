"""A store of the user's own. Here it is a server on loopback that the test starts."""

import io
import json
import os
import pickle
import shutil
import tarfile
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from builders import ONE, picture, write_files
from pyarrow.fs import FileType

from pytest_raytrain import RaytrainError
from pytest_raytrain.storage import proxy
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.storage.store import list_objects, read_object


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


@pytest.fixture(scope="module")
def minio(require):
    require(shutil.which("minio"), "minio")
    with open_storage("minio", None) as storage:
        yield storage.store


@pytest.fixture
def scoped(minio, monkeypatch):
    """Credentials that reach only team/perf/, as a platform team would give out."""
    bucket, own = f"arn:aws:s3:::{minio.bucket}", "team/perf/*"
    allowed = [
        {"Action": "s3:*", "Resource": f"{bucket}/{own}"},
        {"Action": "s3:ListBucketMultipartUploads", "Resource": bucket},
        {
            "Action": "s3:ListBucket",
            "Resource": bucket,
            "Condition": {"StringLike": {"s3:prefix": own}},
        },
    ]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **one} for one in allowed]}
    root = {"aws_access_key_id": minio.access_key, "aws_secret_access_key": minio.secret_key}
    tokens = boto3.Session(**root).client("sts", "us-east-1", endpoint_url=minio.endpoint)
    keys = tokens.assume_role(
        RoleArn="arn:x:ignored:by:minio:", RoleSessionName="test", Policy=json.dumps(policy)
    )["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
        "AWS_EC2_METADATA_DISABLED": "true",
    }


CHECKPOINTING = """
import os, pathlib, tempfile, botocore, pytest, ray.data, ray.train

def train():
    earlier = ray.train.get_checkpoint()
    if earlier:
        with earlier.as_directory() as folder:
            return {str(one.relative_to(folder)): one.read_bytes()[:3]
                    for one in pathlib.Path(folder).rglob("*.gz")}
    with tempfile.TemporaryDirectory() as folder:
        for name in ["top.gz", *(f"model/shards/{number}.gz" for number in range(12))]:
            pathlib.Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(folder, name).write_bytes(b"abc" * 4_000_000)
        for _ in range(2):
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))
    ray.train.get_all_reported_checkpoints()
    raise ValueError("once")

def test_it(run_on_workers, s3_store):
    with pytest.raises(botocore.exceptions.ClientError, match="Denied"):
        s3_store.client.put_object(Bucket=s3_store.bucket, Key="team/other")
    config = ray.train.RunConfig(checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1))
    (found,) = run_on_workers(train, max_failures=1, run_config=config)
    assert (len(found), set(found.values())) == (13, {b"abc"})
    ray.data.range(4).write_parquet(s3_store.path("rows"), filesystem=s3_store.filesystem)
    assert ray.data.read_parquet(s3_store.path("rows"), filesystem=s3_store.filesystem).count() == 4
    # As a worker leaves it that is killed during a checkpoint.
    s3_store.client.create_multipart_upload(Bucket=s3_store.bucket, Key=s3_store.key("a/half"))
"""


def test_credentials_for_one_prefix_do_for_checkpoints_and_nothing_is_left(minio, scoped, project):
    minio.client.create_multipart_upload(Bucket=minio.bucket, Key="team/perf/theirs")
    project.write("test_it.py", CHECKPOINTING)
    place = f"--raytrain-storage=s3://{minio.bucket}/team/perf"
    done = project.run(f"--raytrain-s3={minio.endpoint}", place, **scoped)
    assert (done.status, "Could not remove" in done.text) == (0, False)
    assert list_objects(minio, minio.bucket, "") == {}
    uploads = minio.client.list_multipart_uploads(Bucket=minio.bucket)["Uploads"]
    assert [one["Key"] for one in uploads] == ["team/perf/theirs"]


def test_a_folder_leaves_no_marker_above_our_prefix_and_an_upload_no_parts(theirs):
    before = list_objects(theirs, theirs.bucket, "")
    with open_storage(theirs.endpoint, "s3://raytrain/deep/below") as ours:
        store = ours.store
        pickle.loads(pickle.dumps(store.filesystem)).create_dir(store.path("a/b"))
        assert store.filesystem.get_file_info(store.path("a/b")).type == FileType.Directory
        store.client.create_multipart_upload(Bucket=store.bucket, Key=store.key("half"))
    assert list_objects(theirs, theirs.bucket, "") == before
    assert "Uploads" not in theirs.client.list_multipart_uploads(Bucket=theirs.bucket)


def test_credentials_that_only_boto3_finds_are_named(minio, project):
    keys = f"aws_access_key_id={minio.access_key}\naws_secret_access_key={minio.secret_key}"
    file = project.write("boto.cfg", f"[Credentials]\n{keys}")
    project.write("test_it.py", "def test_it(s3_store): pass")
    done = project.run(
        *("--raytrain-s3=aws", f"--raytrain-storage=s3://{minio.bucket}/x"),
        BOTO_CONFIG=file,
        AWS_ENDPOINT_URL_S3=minio.endpoint,
        AWS_EC2_METADATA_DISABLED="true",
    )
    assert "but pyarrow, which Ray reads and writes with, cannot" in " ".join(done.text.split())


@pytest.mark.parametrize("place", ["store", "folder"])
def test_a_submitted_jobs_files_go_to_its_storage(theirs, project, tmp_path, place):
    copy = project.path / "runtime_resources/working_dir_files/_ray_pkg_1"
    project.write(f"{copy.relative_to(project.path)}/test_it.py", ONE)
    options = [f"--raytrain-storage={tmp_path / 'shared'}"]
    if place == "store":
        options = [f"--raytrain-s3={theirs.endpoint}", "--raytrain-storage=s3://raytrain/jobs"]
    job = json.dumps({"metadata": {"job_submission_id": "one"}})
    keys = {"AWS_ACCESS_KEY_ID": "user", "AWS_SECRET_ACCESS_KEY": "secret"}
    done = project.run(
        *options, f"--raytrain-markdown={copy}/out/r.md", RAY_JOB_CONFIG_JSON_ENV_VAR=job, **keys
    )
    if place == "store":
        where = "s3://raytrain/jobs/raytrain-one.tar.gz"
        data = read_object(theirs, "raytrain", "jobs/raytrain-one.tar.gz")
    else:
        where = tmp_path / "shared/raytrain-one.tar.gz"
        data = where.read_bytes()
    assert f"an archive of out/r.md is at {where}" in done.text
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        assert archive.extractfile("out/r.md").read() == (copy / "out/r.md").read_bytes()


@pytest.fixture
def requests_to(theirs, monkeypatch):
    """The endpoint of a store, and the headers of each request that it gets."""
    seen, answer = [], proxy.StoreProxy._answer

    def noting(self, request):
        seen.append(str(dict(request.headers)).lower())
        return answer(self, request)

    monkeypatch.setattr(proxy.StoreProxy, "_answer", noting)
    with proxy.proxy_for(theirs) as front:
        yield front.store.endpoint, seen


def test_neither_library_sends_another_store_a_trailing_checksum(requests_to):
    endpoint, seen = requests_to
    with open_storage(endpoint, "s3://raytrain/sums") as ours:
        store = pickle.loads(pickle.dumps(ours.store))
        store.client.put_object(Bucket=store.bucket, Key=store.key("a"), Body=b"1")
        filesystem = pickle.loads(pickle.dumps(store.filesystem))
        with filesystem.open_output_stream(store.path("b")) as file:
            file.write(bytes(11 * 2**20))
        assert read_object(store, store.bucket, store.key("b")) == bytes(11 * 2**20)
    assert [headers for headers in seen if "aws-chunked" in headers or "crc64" in headers] == []
    assert "AWS_REQUEST_CHECKSUM_CALCULATION" not in os.environ


def test_keys_that_expire_are_renewed_for_the_workers_and_the_clean_up(
    requests_to, tmp_path, monkeypatch
):
    def issue(key):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": expiry}
        (tmp_path / "keys").write_text(json.dumps(keys))

    endpoint, seen = requests_to
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    write_files(
        tmp_path, {".aws/config": f"[default]\ncredential_process = cat {tmp_path}/keys".encode()}
    )
    issue("first")
    with open_storage(endpoint, "s3://raytrain/keys") as ours:
        issue("second")
        seen.clear()
        ours.store.filesystem.open_output_stream(ours.store.path("a")).close()
        assert pickle.loads(pickle.dumps(ours.store)).access_key == "second"
    assert len(seen) > 3
    assert all("credential=second/" in headers for headers in seen)
