"""The loaders against plain torchvision, on real Ray and real S3 servers."""

import io
import itertools
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data
import sklearn
import torch
from builders import AWKWARD, STRAY, picture, write_files
from PIL import Image
from torchvision import transforms as t
from torchvision.transforms import v2

from pytest_raytrain import RaytrainError
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.workloads import (
    IngestCase,
    TunedImages,
    image_transform,
    normalise_images,
    s3_parquet,
    s3_read_images,
    s3_tuned,
    s3_url_image,
)
from pytest_raytrain.workloads.pixels import decode_image, pixel_transform

LOADERS = [s3_parquet, s3_url_image, s3_read_images]
FINISH = [t.ToTensor(), t.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
FLIP = t.RandomHorizontalFlip()
PLAIN = {
    "random_crop": [t.RandomResizedCrop(224, (0.05, 1), (0.75, 1.33)), FLIP],
    "large_crop": [t.RandomResizedCrop(224, (0.2, 1), (0.5, 2)), FLIP],
    "small_crop": [t.RandomResizedCrop(224, (0.05, 0.5), (0.9, 1.1)), FLIP],
    "center_crop": [t.Resize(256), t.CenterCrop(224)],
    "scale_up": [t.Resize(320), t.RandomCrop(224), FLIP],
    "scale_down": [t.Resize(180), t.RandomCrop(180), t.Resize(224), FLIP],
}


def plain(data, name="center_crop"):
    return t.Compose(PLAIN[name] + FINISH)(Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("name", PLAIN)
def test_a_transform_is_plain_torchvisions(name):
    for seed in range(5):
        torch.manual_seed(seed)
        ours = image_transform(name)(Image.open(io.BytesIO(picture(1))))
        torch.manual_seed(seed)
        assert torch.equal(ours, plain(picture(1), name))
    assert (ours.shape, ours.dtype) == ((3, 224, 224), torch.float32)


# One step of a byte, after normalising.
STEP = 1.001 / 255 / 0.224
PHOTOGRAPHS = sorted(Path(sklearn.__file__).parent.glob("datasets/images/*.jpg"))


@pytest.mark.parametrize("name", PLAIN)
def test_the_tuned_transform_gives_the_same_tensor_for_the_same_random_numbers(name, monkeypatch):
    # The same crops, but where one side has no room to move, it draws one number less.
    steps = [v2.RandomCrop(s.size) if isinstance(s, t.RandomCrop) else s for s in PLAIN[name]]
    monkeypatch.setitem(PLAIN, name, steps)
    images = [*AWKWARD.values(), *(path.read_bytes() for path in PHOTOGRAPHS)]
    for seed, data in enumerate(images * 3):
        torch.manual_seed(seed)
        tuned = normalise_images({"image": pixel_transform(name)(decode_image(data))[None]})
        torch.manual_seed(seed)
        error = tuned["image"][0] - plain(data, name)
        assert error.abs().max() <= 2 * STEP
        assert error.mean().abs() < STEP / 4


def test_the_tuned_loader_reads_files_of_ones_own_and_explains_bad_ones(ray_cpu_cluster, tmp_path):
    def batches(name, **columns):
        pq.write_table(pa.table(columns), tmp_path / name)
        return TunedImages([tmp_path / name]).iter_torch_batches(batch_size=100)

    wrapped = [{"bytes": picture(1, size=(8, 8)), "path": "a"}] * 150
    good = batches("good", image=wrapped, label=range(150))
    for _ in range(2):
        assert sorted(torch.cat([batch["label"] for batch in good]).tolist()) == list(range(150))
    wide = TunedImages([tmp_path / "good"], image_columns=32).dataset
    assert 16 <= len(next(iter(wide.iter_batches(batch_size=None)))["label"]) <= 128
    images = TunedImages([tmp_path / "good"])
    (half,) = images.iter_torch_batches(batch_size=150, dtypes={"image": torch.float16})
    assert (half["image"].dtype, half["label"].dtype) == (torch.float16, torch.int64)
    assert -3 < half["image"].min() < 0 < half["image"].max() < 3
    with pytest.raises(RaytrainError, match="before they are normalised"):
        images.iter_torch_batches(collate_fn=dict)
    with pytest.raises(RaytrainError, match="nameless has no column label"):
        list(batches("nameless", image=wrapped))
    with pytest.raises(Exception, match="'cat' needs an integer id"):
        list(batches("named", image=wrapped[:1], label=["cat"]))
    with pytest.raises(RaytrainError, match="needs a list of Parquet files"):
        TunedImages("folder/")


def delivered(dataset):
    rows = Counter()
    for batch in dataset.iter_torch_batches(batch_size=4):
        assert (batch["image"].dtype, batch["label"].dtype) == (torch.float32, torch.int64)
        assert batch.keys() == {"image", "image_1", "label"}
        assert torch.equal(batch["image"], batch["image_1"])
        rows.update(
            (hash(i.numpy().tobytes()), int(k))
            for i, k in zip(batch["image"], batch["label"], strict=True)
        )
    return rows


@pytest.mark.parametrize("kind", ["moto", "minio"])
def test_the_loaders_agree_with_torchvision_and_each_other(
    kind, ray_cpu_cluster, tmp_path, require
):
    require(kind == "moto" or shutil.which("minio"), "minio on PATH")
    files = AWKWARD | {f"photo/{path.name}": path.read_bytes() for path in PHOTOGRAPHS}
    ids = {"cat": 0, "crème brûlée": 1, "dog #2+%": 2, "photo": 3}
    once = Counter(
        (hash(plain(data).numpy().tobytes()), ids[name.split("/")[0]])
        for name, data in files.items()
    )
    assert len(once) == 9
    with open_storage(kind, None) as storage:
        corpus = storage.stage_images(str(write_files(tmp_path, files | STRAY)), 100)
        # More rows than there are images, from a split that the data lacks.
        options = {"split": "val", "rows": 22, "transform": "center_crop", "image_columns": 2}
        first, *others = [delivered(loader(corpus, **options)) for loader in LOADERS]
        (tuned,) = s3_tuned(corpus, **options).iter_torch_batches(batch_size=22)
    expected = [(plain(data), ids[name.split("/")[0]]) for name, data in files.items()]
    assert first == Counter(
        (hash(pixels.numpy().tobytes()), label)
        for image, given in zip(tuned["image_1"], tuned["label"], strict=True)
        for pixels, label in expected
        if label == given and (image - pixels).abs().max() <= 2 * STEP
    )
    assert (tuned["image"].dtype, tuned["label"].dtype) == (torch.float32, torch.int64)
    assert others == [first, first]
    assert first.keys() == once.keys()
    assert sorted(first.values()) == [2] * 5 + [3] * 4


def test_the_loaders_agree_across_files_and_take_a_label_map(ray_cpu_cluster, tmp_path):
    write_files(tmp_path, {f"{n}/a.jpg": picture(n, size=(8, 8)) for n in range(140)})
    ids = {str(n): 1000 + n for n in range(140)}
    with open_storage("moto", None) as storage:
        corpus = storage.stage_images(str(tmp_path), 140)
        datasets = [loader(corpus, rows=133, label_ids=ids) for loader in LOADERS]
        datasets.append(s3_tuned(corpus, rows=133, label_ids=ids).dataset)
        first, *others = [
            sorted(np.concatenate([batch["label"] for batch in one.iter_batches()]))
            for one in datasets
        ]
    assert others == [first] * 3
    assert len(set(first)) == 133
    assert set(first) < set(ids.values())


def test_a_streamed_case_comes_in_small_blocks_and_leaves_the_environment(
    ray_cpu_cluster, tmp_path
):
    write_files(tmp_path, {f"a/{n}.jpg": picture(n, size=(8, 8)) for n in range(128)})
    case, before = IngestCase(batch_size=8, measure="stream"), dict(os.environ)
    with open_storage("moto", None) as storage:
        batches = case.prepare(storage.stage_images(str(tmp_path), 128), ray_cpu_cluster)
        assert not [name for name in os.environ.keys() - before if name.startswith("RAY_DATA")]
        case.start_workers(ray_cpu_cluster)
        blocks = batches.func.__self__.iter_batches(batch_size=None)
        sizes = [len(block["label"]) for block in itertools.islice(blocks, 3)]
    assert len(sizes) == 3
    assert max(sizes) <= 48


def test_a_stream_lists_no_more_files_on_96_cores_than_on_24(ray_cpu_cluster, tmp_path):
    write_files(tmp_path, {f"a/{n}.jpg": picture(n, size=(8, 8)) for n in range(128)})
    case = IngestCase(batch_size=8, measure="stream")
    listed = {}
    with open_storage("moto", None) as storage:
        corpus = storage.stage_images(str(tmp_path), 128)
        for cores in (2, 24, 96):
            cluster = replace(ray_cpu_cluster, resources={"CPU": cores})
            with mock.patch("ray.data.read_parquet", wraps=ray.data.read_parquet) as read:
                case.prepare(corpus, cluster)
            listed[cores] = len(read.call_args.args[0])
    assert listed == {2: 128, 24: 1536, 96: 1536}
