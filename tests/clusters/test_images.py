"""Finding a user's images, and refusing the broken ones."""

import io
from itertools import islice
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from builders import AWKWARD, STRAY, picture, write_files
from PIL import Image

from pytest_raytrain import RaytrainError
from pytest_raytrain.storage import generated
from pytest_raytrain.storage.images import layout
from pytest_raytrain.storage.images.finding import find_images
from pytest_raytrain.storage.images.source import Choices
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.session import open_storage


@pytest.fixture(scope="module")
def storage():
    with open_storage("moto", None) as storage:
        yield storage


def folder(path):
    return Place(str(path))


def prefix(store, key):
    return Place(f"{store.bucket}/{key}", store)


def contents(place, count=10_000):
    source = find_images(place)
    splits = {
        k: sorted((one.label, one.read()) for one in islice(v, count))
        for k, v in source.splits.items()
    }
    return source.classes, splits


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def test_a_folder_and_a_prefix_with_awkward_names_read_alike(storage, tmp_path):
    files = {f"train/{name}": data for name, data in (AWKWARD | STRAY).items()}
    files["train_old/cat/old.jpg"] = picture(9)
    write_files(tmp_path, files)
    store = storage.store
    for name, data in (files | {"train/cat/": b""}).items():
        store.client.put_object(Bucket=store.bucket, Key=f"my #data/{name}", Body=data)
    expected = (
        {"cat": 0, "crème brûlée": 1, "dog #2+%": 2},
        {"train": sorted((name.split("/")[0], data) for name, data in AWKWARD.items())},
    )
    for below in ("", "/train"):
        assert contents(folder(tmp_path / below.strip("/"))) == expected
        assert contents(prefix(store, f"my #data{below}")) == expected


def test_a_listing_goes_past_a_thousand_objects(storage):
    store = storage.store
    for number in range(1003):
        store.client.put_object(Bucket=store.bucket, Key=f"many/{number // 1001}/{number}.jpg")
    source = find_images(prefix(store, "many"))
    assert (len(list(source.splits["train"])), list(source.classes)) == (1003, ["0", "1"])


def test_a_sample_spans_the_classes(tmp_path):
    write_files(tmp_path, {f"{label}/{n}.jpg": b"" for label in "abc" for n in range(50)})
    sample = contents(folder(tmp_path), 30)[1]["train"]
    assert (len(sample), {label for label, _ in sample}) == (30, set("abc"))


def folders(*patterns):
    """A star stands for each of two classes."""
    return sorted(
        {f"{one.replace('*', c)}/{n}.jpg" for one in patterns for c in "ab" for n in "12"}
    )


@pytest.mark.parametrize(
    ("patterns", "splits"),
    [
        (["training/*", "validation/*"], ["train", "val"]),
        (["pets/train/*", "pets/val/*", "pets/test/*"], ["test", "train", "val"]),
        (["x/y/Training/*", "x/y/Testing/*"], ["test", "train"]),
        (["images/*"], ["train"]),
        (["data_256/*", "val_256", "test_256"], ["train"]),
        (["cells/*", "cells/cells/*"], ["train"]),
        (["train/*/images", "val/images"], ["train"]),
        (["train/*", "val"], ["train"]),
        (["train/*", "test/unknown"], ["train"]),
        (["seg_train/seg_train/*", "seg_test/seg_test/*", "seg_pred/seg_pred"], ["test", "train"]),
        (["Training Set/*", "val2017/*"], ["train", "val"]),
        (["*/train", "*/val"], ["train", "val"]),
        (["train/*", "val/*", "unlabelled", "extra/*"], ["train", "val"]),
    ],
)
def test_the_layouts_that_people_keep(patterns, splits):
    found = layout.class_folders(
        layout.images_among([*folders(*patterns), "meta/classes.txt", "banner.png"])
    )
    assert sorted(found) == splits
    for labels in found.values():
        assert sorted(labels.values()) == ["a", "a", "b", "b"]
        assert all(f"/{label}/" in f"/{name}" for name, label in labels.items())


@pytest.mark.parametrize("form", ["{}", "data/{}", "train/{} val/{}", "{}/train {}/val"])
@pytest.mark.parametrize(
    ("places", "classes"),
    [
        ("animals/cat animals/dog car", "cat dog car"),
        ("life/pets/cat life/pets/dog life/oak things/car", "cat dog oak car"),
        (
            "a/abbey a/inn/indoor a/inn/outdoor b/bar/indoor",
            "a/abbey a/inn/indoor a/inn/outdoor b/bar/indoor",
        ),
        ("scene/day scene/night car", "day night car"),
        ("cat dog/batch_1 dog/batch_2", "cat dog dog"),
        ("cat/front cat/side dog/front dog/side", "cat cat dog dog"),
    ],
)
def test_classes_under_grouping_folders(places, classes, form):
    expected = {
        f"{start.format(place)}/1.jpg": label
        for start in form.split()
        for place, label in zip(places.split(), classes.split(), strict=True)
    }
    found = layout.class_folders(expected)
    assert {name: label for own in found.values() for name, label in own.items()} == expected


def test_folders_that_may_be_groups_or_classes_are_chosen_by_a_setting():
    names = [f"{place}/1.jpg" for place in ("pets/cat", "pets/dog", "cars/van", "cars/bus")]
    with pytest.raises(RaytrainError, match="image_layout=classes or image_layout=groups"):
        layout.class_folders(names)
    for choice, count in [("classes", 2), ("groups", 4)]:
        assert len(set(layout.class_folders(names, choice)["train"].values())) == count


@pytest.mark.parametrize(
    ("form", "labels", "classes"),
    [
        ("split={split}/label={label}", ["a%20cat", "train"], {"a cat": 0, "train": 1}),
        ("class_id={label}/subset={split}", ["7", "10"], {"7": 7, "10": 10}),
        ("{split}/{label}", ["cat", "dog"], {"cat": 0, "dog": 1}),
    ],
)
def test_parquet_with_its_split_and_label_in_its_folders(tmp_path, form, labels, classes):
    for split in ("train", "val"):
        for label in labels:
            name = f"{form.format(split=split, label=label)}/part-0.parquet"
            write_files(tmp_path, {name: parquet(image=[split.encode()] * 3)})
    splits = {s: [(label, s.encode()) for label in sorted(classes)] for s in ("train", "val")}
    assert contents(folder(tmp_path), 2) == (classes, splits)


def test_splits_without_class_folders_are_not_taken_for_classes():
    assert layout.class_folders(["train/cat.0.jpg", "test/1.jpg"]) == {
        "train": {"train/cat.0.jpg": "unlabelled"},
        "test": {"test/1.jpg": "unlabelled"},
    }


@pytest.mark.parametrize("patterns", [("train/*", "car/*", "ship/*"), ("learn/*", "val/*")])
def test_a_layout_that_could_be_read_two_ways_is_chosen_by_a_setting(patterns):
    names = folders(*patterns)
    with pytest.raises(RaytrainError, match="image_layout=splits or image_layout=classes"):
        layout.class_folders(names)
    (labels,) = layout.class_folders(names, "splits").values()
    assert set(labels.values()) == {"a", "b"}
    classes = set(layout.class_folders(names, "classes")["train"].values())
    assert classes == {one.removesuffix("/*") for one in patterns}


def test_other_parquet_columns_are_found_or_chosen(tmp_path):
    write_files(tmp_path, {"t.parquet": parquet(img=[b"a"], id=[9], fine_label=[3])})
    assert contents(folder(tmp_path)) == ({"3": 3}, {"train": [("3", b"a")]})
    write_files(tmp_path, {"t.parquet": parquet(img=[b"a"], fine_label=[3], coarse_label=[1])})
    with pytest.raises(RaytrainError, match=r"`fine_label` or `coarse_label`.*parquet_label="):
        contents(folder(tmp_path))
    assert find_images(folder(tmp_path), Choices(parquet_label="coarse_label")).classes == {"1": 1}


def test_a_hidden_test_split_does_not_keep_the_others_from_training(storage, tmp_path):
    from pytest_raytrain.workloads.images.classification import ImageClassification

    tables = {"train.parquet": [0], "test.parquet": [-1]}
    write_files(tmp_path, {k: parquet(image=[picture(1)], label=v) for k, v in tables.items()})
    assert ImageClassification(storage.stage_images(str(tmp_path), 1)).rows()["train"] == 1
    (tmp_path / "test.parquet").rename(tmp_path / "val.parquet")
    with pytest.raises(RaytrainError, match="The val images have a negative label"):
        ImageClassification(storage.stage_images(str(tmp_path), 1), val_rows=1)


def test_a_run_says_what_it_found(project):
    names = folders("train/*", "car/*", "ship")
    write_files(project.path / "data", dict.fromkeys(names, picture(1, size=(8, 8))))
    project.write(
        "test_it.py", "def test_it(image_corpus): assert image_corpus.sizes == {'train': 3}"
    )
    settings = ["--raytrain-set=image_layout=splits", "--raytrain-set=images=3"]
    done = project.run("--raytrain-images=data", *settings, "-n1")
    assert " 1 passed" in done.text
    assert (
        "data: train 4 in folders, of 2 classes (a, b). Up to 3 of each split are used. "
        "Passed over: 6 files without a split or a class, such as car/a/1.jpg. "
        "A case that asks for val or test reads train."
    ) in done.text


def test_a_class_may_be_called_test():
    assert layout.class_folders(["test/a.jpg", "cat/b.jpg"]) == {
        "train": {"cat/b.jpg": "cat", "test/a.jpg": "test"}
    }


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["a.parquet", "b/c.parquet", "_SUCCESS"], {"train": ["a.parquet", "b/c.parquet"]}),
        (
            ["data/train-00000-of-00001.parquet", "data/validation-00000-of-00001.parquet"],
            {
                "train": ["data/train-00000-of-00001.parquet"],
                "val": ["data/validation-00000-of-00001.parquet"],
            },
        ),
        (
            ["train/train-0.parquet", "train_old/train-0.parquet"],
            {"train": ["train/train-0.parquet"]},
        ),
        (
            ["digits_train.parquet", "digits_test.parquet", "digits_train_old.parquet"],
            {"train": ["digits_train.parquet"], "test": ["digits_test.parquet"]},
        ),
        (["data.parquet", "test.parquet"], {"train": ["data.parquet"], "test": ["test.parquet"]}),
        (
            ["label=train/0.parquet", "label=test_tube/0.parquet"],
            {"train": ["label=test_tube/0.parquet", "label=train/0.parquet"]},
        ),
        (["contest.parquet"], {"train": ["contest.parquet"]}),
        (["split=test/0.parquet"], {"test": ["split=test/0.parquet"]}),
    ],
)
def test_parquet_splits(names, splits):
    assert layout.parquet_files(names) == splits


@pytest.mark.parametrize(
    ("images", "labels", "classes"),
    [
        ([b"a", b"b"], ["dog", "cat"], {"cat": 0, "dog": 1}),
        (
            [{"bytes": b"a", "path": "a.jpg"}, {"bytes": b"b", "path": None}],
            [7, 10],
            {"7": 7, "10": 10},
        ),
        (
            pa.array([b"a", b"b"], pa.large_binary()),
            pa.array(["x", "x"]).dictionary_encode(),
            {"x": 0},
        ),
    ],
)
def test_parquet_columns(storage, tmp_path, images, labels, classes):
    data, store = parquet(image=images, label=labels), storage.store
    write_files(tmp_path, {"a #1.parquet": data})
    store.client.put_object(Bucket=store.bucket, Key="tables/a #1.parquet", Body=data)
    places = [folder(tmp_path), folder(tmp_path / "a #1.parquet")]
    places += [prefix(store, key) for key in ("tables", "tables/a #1.parquet")]
    for place in places:
        found, splits = contents(place)
        assert (found, sorted(data for _, data in splits["train"])) == (classes, [b"a", b"b"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/cut.jpg": picture(1)[:-900]}, r"cut\.jpg cannot be decoded: .*truncated"),
        ({"a/cut.png": picture(1, format="PNG")[:-900]}, r"cut\.png cannot be decoded"),
        ({"a/none.jpg": b""}, r"none\.jpg is empty"),
        ({"a/text.jpg": b"<html>"}, r"text\.jpg is truncated, or not an image"),
        ({"loose.jpg": picture(1)}, "Found no images among the 1 files"),
        ({"t.parquet": parquet(url=["a"], label=[1])}, r"t\.parquet has no column `image`.*url"),
        ({"t.parquet": parquet(image=[b"a"])}, "no column `label`"),
        ({"t.parquet": parquet(image=["a.jpg"], label=[1])}, "holds string, not bytes"),
        ({"t.parquet": parquet(image=[b"a", b"b"], label=[1, None])}, "`label` in row 1"),
        (
            {"t.parquet": parquet(image=[b"", None], label=[1, 1])},
            r"2 of the 2 .* row 0 of .* is empty",
        ),
        ({"t.parquet": parquet(image=[b"a"], label=[1])[:-9]}, r"t\.parquet as Parquet"),
    ],
)
def test_broken_data_is_an_error_that_names_it(storage, tmp_path, files, message):
    with pytest.raises(RaytrainError, match=message):
        storage.stage_images(str(write_files(tmp_path, files)), 10)


def test_a_few_unreadable_files_are_passed_over_and_named(storage, tmp_path):
    good = dict.fromkeys(folders("*"), picture(1, size=(8, 8)))
    write_files(tmp_path / "clean", good)
    storage.stage_images(str(tmp_path / "clean"), 4)
    clean = storage.data
    write_files(tmp_path / "dirty", good | {"a/empty.jpg": b"", "b/page.jpg": b"<html>"})
    (tmp_path / "dirty/b/link.jpg").symlink_to("gone.jpg")
    assert storage.stage_images(str(tmp_path / "dirty"), 9).sizes == {"train": 4}
    assert (storage.data, "Passed over as unreadable: 3." in storage.found) == (clean, True)
    shard = parquet(image=[picture(1), None], label=[1, 1])
    write_files(tmp_path / "tables", {"0.parquet": b"", "1.parquet": shard})
    assert storage.stage_images(str(tmp_path / "tables"), 9).sizes == {"train": 1}
    assert "0.parquet as Parquet" in storage.found
    write_files(tmp_path / "dirty", {f"a/{number}0.jpg": b"" for number in range(9)})
    with pytest.raises(RaytrainError, match="12 of the 16 that were tried are unreadable"):
        storage.stage_images(str(tmp_path / "dirty"), 99)


def test_a_missing_bucket_is_named(storage):
    with pytest.raises(RaytrainError, match=r"s3://nowhere/.*the bucket does not exist"):
        storage.stage_images("s3://nowhere/images", 10)


def test_generated_images_are_seeded_and_of_imagenets_size():
    images = [generated.generate_image("train", index) for index in range(32)]
    assert images[3] == generated.generate_image("train", 3) != generated.generate_image("val", 3)
    assert len(set(images)) == 32
    assert 90_000 < fmean(map(len, images)) < 120_000
    sizes = [Image.open(io.BytesIO(image)).size for image in images]
    assert fmean(width * height for width, height in sizes) == pytest.approx(500 * 375, rel=0.05)


def test_the_cache_is_reused_and_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second, *_ = files = sorted(generated.generated_images(4).rglob("*.JPEG"))
    made = first.stat().st_mtime_ns
    generated.generated_images(4)
    assert first.stat().st_mtime_ns == made
    second.unlink()
    assert sorted(generated.generated_images(4).rglob("*.JPEG")) == files
