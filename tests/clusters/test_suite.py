"""The cases of the bundled suite."""

from pathlib import Path

import pytest

from perf_tests.test_image_ingest import LOADERS, SUITE, TRANSFORMS
from perf_tests.test_recsys import SUITE as RECSYS
from perf_tests.test_tabular_shuffle import SUITE as TABULAR
from perf_tests.test_training import SUITE as TRAINING
from pytest_raytrain import Cluster, RaytrainError
from pytest_raytrain.text import digest
from pytest_raytrain.workloads import IngestCase, TabularCase

FILES = [
    Path(__file__).parents[2] / f"perf_tests/test_{n}.py" for n in ("image_ingest", "training")
]


@pytest.mark.parametrize("loader", LOADERS)
def test_small_covers_every_value_of_every_axis(loader):
    cases = [case for case in SUITE.cases("small", {}, cuda=True) if case.loader == loader]
    *cases, cold = cases
    assert (cold.measure, {case.measure for case in cases}) == ("pass", {"stream"})
    axes = {
        "transform": set(TRANSFORMS),
        "batch_size": {32, 256},
        "prefetch_batches": {1, 4},
        "image_columns": {1, 4},
        "split": {"train", "val", "test"},
        "step_s": {0, 0.001},
        "pin_memory": {False, True},
    }
    assert {axis: {getattr(case, axis) for case in cases} for axis in axes} == axes
    assert len(cases) == 6


@pytest.mark.parametrize(
    ("suite", "count", "key"),
    [(SUITE, 24, "a8593e879e"), (TRAINING, 6, "4d22dc2a75")],
)
def test_one_setting_brings_back_the_passes_under_their_stored_keys(suite, count, key):
    """The digests are of the ids under which release 0.1 stored these cases."""
    passes = {"measure": "pass"}
    cases = suite.cases("small", passes)
    # The changelog tells users to save the one case again whose step was shortened.
    ids = sorted(str(case).replace("step1ms", "step50ms") for case in cases)
    assert (len(cases), digest(ids)) == (count, key)
    assert not any(suite.changed_keys(case, "small", passes, cuda=False) for case in cases)
    larger = passes | {"batch_size": "64"}
    case = suite.cases("small", larger)[0]
    assert suite.changed_keys(case, "small", larger, cuda=False) == ["batch_size"]


def test_streams_that_differ_only_in_the_length_of_a_pass_are_one_case():
    cases = SUITE.cases("small", {"batches": "2,3", "loader": "s3_tuned"})
    assert [case.measure for case in cases] == ["stream"] * 6 + ["pass"] * 2


def test_a_stream_grows_with_the_batches_that_it_holds_ahead():
    """With 8,192 rows a core, this case at `standard` ended after one round."""
    assert IngestCase(batch_size=256, prefetch_batches=4)._stream_rows == 32_768
    assert {case._stream_rows for case in SUITE.cases("small", {"loader": "s3_parquet"})} == {8192}


def test_full_is_the_whole_grid():
    cases = SUITE.cases("full", {})
    assert len(set(map(str, cases))) == 4 * (6 * 2 * 2 + 1)
    assert {(case.image_columns, case.batches, case.pin_memory) for case in cases} == {
        (32, 32, False)
    }
    assert len(SUITE.cases("full", {}, cuda=True)) == 2 * len(cases) - 4


def test_overrides_replace_an_axis_and_merge_equal_cases():
    cases = SUITE.cases("full", {"batch_size": "8", "transform": "scale_up, center_crop"})
    assert len(cases) == 4 * 2 * (2 + 1)
    assert str(cases[0]) == "s3_parquet-scale_up-bs8-stream-pf1-cols32-train"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("batch_size", "many", "valid integer"),
        ("batches", "0", "1 or more"),
        ("split", "dev", "'val'"),
    ],
)
def test_a_bad_override_is_refused(key, value, message):
    with pytest.raises(RaytrainError, match=message):
        SUITE.cases("small", {key: value})


def test_a_misspelt_key_is_a_usage_error(project):
    done = project.run(*FILES, "--collect-only", "--raytrain-set", "batchsize=8")
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "no setting batchsize. Did you mean batch_size?" in done.text


def test_a_value_that_one_suite_refuses_matters_only_if_that_suite_is_selected(project):
    def collect(selection, override):
        return project.run(
            *FILES, "--collect-only", "-q", "-k", selection, f"--raytrain-set={override}"
        )

    assert "8/" in collect("s3_parquet", "loader=s3_parquet").text
    for done in (collect("test_ingest", "loader=torch"), collect("s3_parquet", "loader=torch")):
        assert done.status == pytest.ExitCode.USAGE_ERROR
        assert "loader=torch: Input should be 's3_parquet'" in done.text


def test_overrides_reach_the_training_suites():
    overrides = {"workers": "3", "epochs": "2", "files": "9", "windows": "3", "data": "mine/"}
    cases = TABULAR.cases("small", overrides)
    assert list(map(str, cases)) == [
        f"ray_data-windows3-{step}-w3-bs5000-epochs:2-files:9" for step in ("skip", "full")
    ]
    assert {case.data for case in cases} == {"mine/"}


@pytest.mark.parametrize("scale", ["small", "standard", "full"])
def test_every_training_case_has_an_id_of_its_own(scale):
    for suite in (TRAINING, TABULAR, RECSYS):
        ids = list(map(str, suite.cases(scale, {})))
        assert len(set(ids)) == len(ids) > 2


def test_a_case_that_cannot_fit_is_refused_with_the_figures():
    node = {"object_store_memory": 2e9, "memory": 5e9}
    cluster = Cluster(
        kind="cpu", accelerator="none", address="", attached=False, resources=node, nodes=[node]
    )
    for case in SUITE.cases("small", {}):
        case.check_memory(cluster)
    with pytest.raises(RaytrainError, match=r"needs 9\.9 GB of object store .* has 2\.0 GB"):
        IngestCase(batch_size=256, image_columns=32).check_memory(cluster)


def test_a_case_with_too_many_workers_is_refused_before_its_data_is_made(
    ray_mock_gpu_cluster, make_trainer, s3_store
):
    case = TabularCase(workers=16, rows_per_file=77)
    with pytest.raises(RaytrainError, match=r"16 MOCK_GPU in all.*--raytrain-set workers=N"):
        case.prepare(s3_store, make_trainer)
    case = TabularCase(files=3000, rows_per_file=34_000_000)
    with pytest.raises(RaytrainError, match=r"3,?000 files of 34,000,000 rows take about \d+ GB"):
        case.prepare(s3_store, make_trainer)
    listed = s3_store.client.list_objects_v2(Bucket=s3_store.bucket, Prefix=s3_store.key("tables"))
    assert not [one for one in listed.get("Contents", ()) if "-77/" in one["Key"]]


def test_a_case_that_cannot_fit_is_refused_before_its_images_are_made(project, tmp_path):
    selection = "s3_parquet-random_crop-bs256-stream-pf4 or mock-parquet"
    sizes = ["--raytrain-scale=full", "--raytrain-set=image_columns=9999"]
    done = project.run(*FILES, "--mock-gpu", "-k", selection, *sizes, XDG_CACHE_HOME=tmp_path)
    ingest, training = done.results
    assert "GB of object store memory" in ingest["failure"]
    assert "16 MOCK_GPU in all" in training["failure"]
    assert not list(tmp_path.rglob("*.*"))
