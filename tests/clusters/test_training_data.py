"""The data of the training tasks, without a trainer."""

import math
import shutil
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from builders import picture, write_files

from pytest_raytrain import RaytrainError
from pytest_raytrain.storage.session import Storage
from pytest_raytrain.workloads import ImageClassification, Recsys, tables
from pytest_raytrain.workloads.tabular import criteo
from pytest_raytrain.workloads.tabular.rows import CARDINALITIES, random_table
from pytest_raytrain.workloads.tabular.shuffle import shuffled
from pytest_raytrain.workloads.training import loaders
from pytest_raytrain.workloads.training.loaders import _shuffled


def write_tables(folder, parts):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(parts):
        pq.write_table(part, folder / f"part {number}.snappy.parquet")
    return str(folder)


def test_windows_hold_every_row_once_and_other_files_each_epoch(ray_mock_gpu_cluster, tmp_path):
    place = write_tables(tmp_path, [random_table(number, 50) for number in range(12)])
    dataset = shuffled(tables.existing(None, place, 12, ["row_id"]), ["row_id"], windows=3)
    hands = []
    for _ in range(3):
        ids = [row["row_id"] for row in dataset.iter_rows()]
        assert sorted(ids) == list(range(600))
        windows = [ids[start : start + 200] for start in (0, 200, 400)]
        files = [frozenset(row // 50 for row in window) for window in windows]
        assert list(map(len, files)) == [4, 4, 4]
        assert all(len({row // 50 for row in window[:50]}) > 1 for window in windows)
        hands.append(frozenset(files))
    assert len(set(hands)) > 1


def test_existing_files_are_checked_and_strays_passed_over(tmp_path):
    place = write_tables(tmp_path / "data", [pa.table({"a": [1, 2]}), pa.table({"a": [3]})])
    write_files(
        tmp_path / "data", {"_SUCCESS": b"", ".part.parquet.crc": b"", "_tmp/x.parquet": b""}
    )
    assert tables.existing(None, place, 9, ["a"]).rows == [2, 1]
    assert tables.existing(None, place, 1, ["a"]).rows == [2]
    with pytest.raises(RaytrainError, match=r"part 0.snappy.parquet lacks the columns b, c"):
        tables.existing(None, place, 9, ["a", "b", "c"])
    with pytest.raises(RaytrainError, match="from 1 to the 2 files, not 3"):
        shuffled(tables.existing(None, place, 9, ["a"]), ["a"], windows=3)
    with pytest.raises(RaytrainError, match=r"Could not list .*missing: No such file"):
        tables.existing(None, str(tmp_path / "missing"), 9, ["a"])
    with pytest.raises(RaytrainError, match=r"no Parquet files under .*empty"):
        tables.existing(None, write_tables(tmp_path / "empty", []), 9, ["a"])
    (tmp_path / "empty/linked").symlink_to(place)
    assert tables.existing(None, str(tmp_path / "empty"), 9, ["a"]).rows == [2, 1]
    write_files(tmp_path / "data", {"cut.parquet": b"PAR1"})
    with pytest.raises(RaytrainError, match=r"cut.parquet cannot be read"):
        tables.existing(None, place, 9, ["a"])


def test_criteo_preprocessing(tmp_path):
    def rows(counts, categories):
        columns = dict.fromkeys(criteo.DENSE, counts) | dict.fromkeys(criteo.SPARSE, categories)
        return pa.table({"label": [1] * len(counts), **columns})

    first = rows([None, -2, -9, 7, 0], ["a", "a", "b", None, None])
    second = rows([0, 0, 0, 0], ["a", "b", "c", None])
    found = tables.existing(None, write_tables(tmp_path, [first, second]), 2, criteo.COLUMNS)
    known = criteo.vocabulary(found, "cat_0")
    batch = criteo.preprocess(first, [known] * 25 + [known[:0]])
    assert batch["dense"][:, 12] == pytest.approx([math.log(3), 0, 0, math.log(10), math.log(3)])
    a, again, rare, null, _ = batch["sparse"][:, 0]
    assert (again, rare, {a, null}) == (a, 0, {1, 2})
    assert not batch["sparse"][:, 25].any()


def test_without_torchrec_the_reason_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchrec.models.dlrm", None)
    with pytest.raises(RaytrainError, match=r"does not import .* pip install --no-deps torchrec"):
        Recsys(None, files=1, rows_per_file=1)


def test_generated_rows_repeat_and_keep_to_their_ranges():
    rows = random_table(2, 1000)
    assert rows == random_table(2, 1000)
    assert rows["row_id"].to_pylist() == list(range(2000, 3000))
    assert all(max(rows[name].to_numpy()) < top for name, top in CARDINALITIES.items())
    clicks = criteo.table(0, 1000)
    assert clicks.column_names == criteo.COLUMNS
    assert all(column.null_count for column in clicks.columns[1:])


@pytest.mark.parametrize("source", ["parquet", "jpeg"])
def test_the_torch_loaders_shards_hold_every_image_once(s3_store, tmp_path, source):
    images = {f"{number:03}/a.jpg": picture(number, size=(8, 8)) for number in range(130)}
    store = type(s3_store)(**{**vars(s3_store), "prefix": s3_store.key(source)})
    corpus = Storage(store).stage_images(str(write_files(tmp_path, images)), 130)
    task = ImageClassification(corpus, source=source, train_rows=133, val_rows=0)
    assert task.rows() == {"train": 133}
    orders = [
        [row["label"] for shard in range(3) for row in task.read("train", shard, 3, epoch)]
        for epoch in (0, 1)
    ]
    assert Counter(orders[0]) == Counter(orders[1])
    assert (len(orders[0]), set(orders[0])) == (133, set(range(130)))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("size", [1, 10, 500])
def test_a_shuffle_buffer_loses_no_row(size):
    order = list(_shuffled(iter(range(100)), size, 0))
    assert sorted(order) == list(range(100))
    assert (np.diff(order) < 0).any() == (size > 1)


def test_batches_that_would_overflow_shared_memory_go_through_the_pipe(monkeypatch):
    rows = [{"image": torch.full((1000,), float(n)), "label": n, "weight": 0.5} for n in range(4)]
    monkeypatch.setattr(loaders, "get_worker_info", lambda: True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=50_000))
    piped = loaders._collate(4, rows)
    assert {type(column) for column in piped.values()} == {np.ndarray}
    shared = loaders._collate(3, rows)
    assert {type(column) for column in shared.values()} == {torch.Tensor}
    torch.testing.assert_close(loaders.on_device(piped, torch.device("cpu")), shared)
