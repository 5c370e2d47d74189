"""What pytest's ids and reprs hide, and what fixtures give, stays out of every report."""

import dataclasses
from collections import OrderedDict
from types import SimpleNamespace

import pytest
from environments import commit_all

from pytest_raytrain.results.redaction import redacted, secret_texts, secret_variables

TESTS = """
import dataclasses, os, pytest

@dataclasses.dataclass
class Source:
    name: str
    url: str
    code: str = dataclasses.field(repr=False)

@pytest.fixture
def login(): return os.environ["ONE"]

@pytest.fixture
def settings(): return {"db": {"password": os.environ["TWO"]}}

@pytest.fixture
def leaves(login):
    yield
    assert not os.path.exists("broken"), login

SOURCE = Source("a", os.environ["THREE"], os.environ["FOUR"])

@pytest.mark.parametrize("source, text, size", [(SOURCE, os.environ["FIVE"], 8)], ids=["a"])
def test_parameters(throughput, job, source, text, size): throughput(job)

@pytest.mark.parametrize("source", [SOURCE], ids=["a"])
def test_message(throughput, job, login, settings, source):
    def work():
        if os.path.exists("broken"):
            key = os.environ["API_KEY"]
            raise ConnectionError(f"refused {login} {settings} {source.code} {key}")
        return job()
    throughput(work)

@pytest.fixture
def client(login):
    if os.path.exists("broken"):
        raise PermissionError(login)

def test_setup(throughput, job, client): throughput(job)

def test_assert(throughput, job, leaves):
    throughput(job)
    assert not os.path.exists("broken") or os.environ.get("THREE") == "x"
"""
NAMES = ["ONE", "TWO", "THREE", "FOUR", "FIVE", "API_KEY"]


@pytest.mark.parametrize("how", ["--raytrain-replay=auto", "--raytrain-against=HEAD"])
def test_no_report_holds_a_secret(repo, outside, how):
    repo.write("test_it.py", TESTS + "#")
    commit_all(repo.path)
    repo.write("test_it.py", TESTS)
    (repo.path / "broken").touch()
    reports = [f"--raytrain-markdown={outside}/r.md", f"--raytrain-html={outside}/r.html"]
    reports += [f"--benchmark-json={outside}/b.json", "--showlocals"]
    done = repo.run(how, *reports, **{name: f"SECRET_{name}" for name in NAMES})
    for path in (repo.path / "result.json", *outside.iterdir()):
        assert "SECRET" not in path.read_text(), path
    asserted, message, parameters, _ = sorted(done.results, key=lambda result: result["test"])
    assert parameters["params"] == {"name": "a", "url": "source0", "text": "text0", "size": "8"}
    assert (
        "refused <login> {'db': {'password': '<settings>'}} <source> <API_KEY>"
        in message["failure"]
    )
    assert "assert not os.path.exists('broken') or" in asserted["failure"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://me:hunter2@db/x", "postgres://<hidden>@db/x"),
        (
            "https://a/b?X-Amz-Signature=12ab34cd&part=2",
            "https://a/b?X-Amz-Signature=<hidden>&part=2",
        ),
        (
            "redis://:a/b@c@host and host=db password=hunter2",
            "redis://<hidden>@host and host=db password=<hidden>",
        ),
        ("max_tokens=512 with bert-base", "max_tokens=512 with bert-base"),
        ("in /tmp by Author: 'a\\nlong key'", "in /tmp by Author: '<SSH_KEY>'"),
    ],
)
def test_what_is_redacted(text, shown):
    variables = {"TOKENIZER": "bert-base", "GIT_AUTHOR_NAME": "Author"}
    assert redacted(text, secret_variables(variables | {"SSH_KEY": "a\nlong key"})) == shown


@dataclasses.dataclass(slots=True)
class Database:
    host: str = "db.internal"
    code: str = dataclasses.field(default="SECRET", repr=False)


class Touchy:
    __slots__ = ()

    def __getattr__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ({"headers": OrderedDict(Authorization="SECRET", Accept="text/plain")}, ["SECRET"]),
        (SimpleNamespace(db=Database(), name="production"), ["SECRET"]),
        ([{"aws_access_key_id": "SECRET"}, {"accessKey": "SECRET"}], ["SECRET", "SECRET"]),
        (["a column", "another"], []),
        ([Touchy()], []),
    ],
    ids=range(5),
)
def test_the_secrets_in_a_fixture(value, found):
    assert list(secret_texts("settings", value)) == found


def test_an_error_in_the_measured_function_comes_right_after_the_test(project):
    project.write("test_it.py", "def test_it(throughput):\n    throughput(lambda: 1 / 0)")
    assert "pytest_raytrain/" not in project.run().text
    assert "pytest_raytrain/measure/" in project.run("--full-trace").text
