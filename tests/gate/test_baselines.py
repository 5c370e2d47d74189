"""Baselines are the user's data."""

import codecs
import errno
import json
import multiprocessing
import os
import signal

import pytest
from builders import measurement, reading, run
from hypothesis import given
from hypothesis import strategies as st

from pytest_raytrain import RaytrainError
from pytest_raytrain.model.measurement import Key, Machine
from pytest_raytrain.results import baseline_file
from pytest_raytrain.results.baselines import Baselines

MACHINE = Machine(name="box", facts={"cpu": "Xeon", "cores": "2"})
KEY = Key(test="test_a.py::test_a", machine=MACHINE, setting={"cluster": "cpu"})
SAVED = measurement(run(1.5, machine=reading()), work={"crop": None})


@pytest.fixture
def store(tmp_path):
    store = Baselines(tmp_path)
    store.save(KEY, SAVED)
    return store


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["runs", "rounds", "é"]), inner)
    ),
    max_leaves=6,
)


@given(st.text(), st.lists(st.floats(1e-9, 1e9), min_size=1), st.dictionaries(st.text(), JSON))
def test_what_is_saved_reads_back_the_same(tmp_path_factory, test, seconds, work):
    store = Baselines(tmp_path_factory.getbasetemp() / "round-trip")
    key, saved = Key(test=test, machine=MACHINE), measurement(run(seconds), work=work)
    store.save(key, saved)
    assert store.load(key) == saved


def test_every_id_has_a_safe_file_of_its_own(tmp_path):
    ids = [
        "t[a]",
        "t[A]",
        "t[a/b]",
        "t[a-b]",
        "../../t",
        "t[é]",
        "t[è]",
        "CON",
        "x" * 300,
        "x" * 301,
    ]
    machines = ["box", "Box", "..", "/", "é"]
    paths = [
        Baselines(tmp_path).path(Key(test=test, machine=Machine(name=name)))
        for test in ids
        for name in machines
    ]
    assert len({str(path).lower() for path in paths}) == len(paths)
    for path in paths:
        assert path.resolve().parents[2] == tmp_path
        assert str(path).isascii()
        assert len(path.name) < 100


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.decode().encode("utf-16"),
        lambda data: json.dumps(json.loads(data), sort_keys=True, indent="\t").encode(),
        lambda data: data.replace(b": 2.0,", b": 2,").replace(b'"rows": 100', b'"rows": 100.0'),
    ],
    ids=["crlf", "bom", "utf-16", "sorted", "numbers"],
)
def test_another_layout_reads_the_same(store, rewrite):
    path = store.path(KEY)
    path.write_bytes(rewrite(path.read_bytes()))
    assert store.load(KEY) == SAVED


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: f"<<<<<<< HEAD\n{text}=======\n{text}>>>>>>> main\n", "merge conflict"),
        (lambda text: text[:200], "truncated"),
        (lambda text: "", "empty"),
        (lambda text: "[]", "no format number"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "format 3, newer"),
        (
            lambda text: text.replace('"format": 2', '"format": 1').replace(
                "steal", 'x": 1, "steal'
            ),
            "unknown field x",
        ),
        (lambda text: text.replace("1.5", "-1.5"), r"rounds\.0\.seconds is -1.5"),
        (lambda text: text.replace("1.5", "NaN"), r"rounds\.0\.seconds is nan"),
        (lambda text: text.replace("1.5", '"1.5"'), r"rounds\.0\.seconds is '1.5'"),
        (lambda text: text.replace('"rows": 100', '"rows": 0'), r"rounds\.0\.rows is 0"),
        (lambda text: text.replace('"rows": 100', '"rows": 1, "rows": 100'), "appears twice"),
        (lambda text: text + " " * 10**7, "over 10 MB"),
        (lambda text: text.replace("::test_a", "::test_b"), "belongs to test_a.py::test_b"),
    ],
)
def test_a_damaged_file_is_an_error_that_names_it(store, damage, cause):
    path = store.path(KEY)
    path.write_text(damage(path.read_text()))
    with pytest.raises(RaytrainError, match=cause) as raised:
        store.load(KEY)
    assert str(path) in str(raised.value)


def test_the_fields_of_a_later_release_are_read_and_survive_an_extension(store):
    path = store.path(KEY)
    path.write_text(path.read_text().replace('"rows": 100', '"later": [1], "rows": 100'))
    store.save(KEY, SAVED, extend=True)
    assert (len(store.load(KEY).runs), path.read_text().count('"later": [1]')) == (2, 10)


def test_a_dangling_link_is_not_a_missing_baseline(store):
    store.path(KEY).unlink()
    assert store.load(KEY) is None
    store.path(KEY).symlink_to("nowhere")
    with pytest.raises(RaytrainError, match="cannot be used"):
        store.load(KEY)


def test_a_full_disk_loses_nothing(store, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RaytrainError, match="No space left"):
        store.save(KEY, measurement(run(9.0)))
    assert store.load(KEY) == SAVED
    assert list(store.path(KEY).parent.iterdir()) == [store.path(KEY)]


def save_and_die(store):
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    store.save(KEY, measurement(run(9.0)))


def extend_often(store):
    for _ in range(10):
        store.save(KEY, SAVED, extend=True)


def in_processes(count, target, store):
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=target, args=(store,)) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_a_kill_during_a_save_loses_nothing(store):
    assert in_processes(1, save_and_die, store) == [-signal.SIGKILL]
    assert store.load(KEY) == SAVED
    store.save(KEY, SAVED)
    assert list(store.path(KEY).parent.iterdir()) == [store.path(KEY)]


def test_saves_at_once_lose_nothing(store):
    assert in_processes(3, extend_often, store) == [0, 0, 0]
    assert len(store.load(KEY).runs) == 31


def test_a_round_is_one_line():
    text = baseline_file.dumps(KEY, SAVED)
    assert sum('"seconds"' in line and '"steal"' in line for line in text.splitlines()) == 10


def test_the_nearest_machine_class_is_named_with_its_difference(store):
    far = Machine(name="far", facts={"cpu": "Graviton", "cores": "64"})
    store.save(KEY.model_copy(update={"machine": far}), SAVED)
    here = Machine(name="here", facts={"cpu": "Xeon", "cores": "4"})
    assert store.why_absent(KEY.model_copy(update={"machine": here})) == (
        "the nearest is for box (cores 2 there, 4 here)"
    )
