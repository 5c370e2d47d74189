"""The trainer helpers and `throughput.fit`, on real Ray Train."""

import os
import signal
import subprocess

import pytest
import ray.data
import ray.train
from builders import format1_result, rounds_of
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from test_lifetime import wait_for

from pytest_raytrain import RaytrainError


def test_configs_pass_through_and_mistakes_fail_at_once(
    make_trainer, ray_mock_gpu_cluster, tmp_path, subtests
):
    def make(**arguments):
        return make_trainer(lambda: None, **arguments)

    first, second = make(num_workers=2, max_failures=3), make()
    assert type(first) is TorchTrainer
    assert first.scaling_config.total_resources == {"MOCK_GPU": 2}
    assert first.run_config.failure_config.max_failures == 3
    assert first.run_config.name != second.run_config.name

    scaling, keep = ScalingConfig(num_workers=1), CheckpointConfig(num_to_keep=1)
    given = RunConfig(name="mine", checkpoint_config=keep)
    own = make(scaling_config=scaling, run_config=given, torch_config=TorchConfig(timeout_s=7))
    assert (own.scaling_config, own.backend_config.timeout_s) == (scaling, 7)
    assert (own.run_config.name, own.run_config.checkpoint_config) == ("mine", keep)
    assert own.run_config.storage_path != make(run_config=given).run_config.storage_path
    assert make(run_config=RunConfig(storage_path=tmp_path)).run_config.storage_path == str(
        tmp_path
    )

    cpus = {"CPU": ray_mock_gpu_cluster.resources["CPU"]}
    twice = RunConfig(failure_config=FailureConfig(max_failures=2))
    for message, arguments in {
        "5 MOCK_GPU in all, and the cluster has 4": {"num_workers": 5},
        "Ray Data needs": {"resources_per_worker": cpus, "datasets": {"train": ray.data.range(1)}},
        "inside scaling_config": {"num_workers": 2, "scaling_config": scaling},
        "not in both": {"max_failures": 1, "run_config": twice},
        "1 or more, not 0": {"num_workers": 0},
    }.items():
        with subtests.test(message), pytest.raises(RaytrainError, match=message):
            make(**arguments)
    foreign = TorchTrainer(
        lambda: None,
        scaling_config=ScalingConfig(use_gpu=True),
        run_config=RunConfig(storage_path=tmp_path),
    )
    with pytest.raises(RaytrainError, match="needs 1 GPU, and the cluster has none"):
        foreign.fit()


# Without torch a worker starts in a third of the time.
OWN_TRAINER = """
import os, pathlib, time, numpy, pytest, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from pytest_raytrain import Gate, metered, timed

def train(config):
    rank = ray.train.get_context().get_world_rank()
    for _ in range(3):
        for _ in metered([numpy.zeros(5)] * [4, 1][rank]):
            with timed("accelerator"):
                time.sleep(config["step_s"])
        ray.train.report({})

FLOOR = {"accelerator_utilisation": Gate(tolerance=9, min=0.01)}

@pytest.mark.throughput(max_rounds=2, metrics=FLOOR)
def test_it(throughput, ray_cluster, tmp_path):
    throughput.fit(lambda: DataParallelTrainer(
        train,
        train_loop_config={"step_s": float(os.environ["STEP_S"])},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=tmp_path),
    ))

def test_raises(throughput, make_trainer):
    def broken():
        if ray.train.get_context().get_world_rank() == 1:
            {}["no such key"]
    throughput.fit(lambda: make_trainer(broken, num_workers=2, trainer_cls=DataParallelTrainer))

def test_not_a_trainer(throughput, ray_cluster):
    throughput.fit(lambda: "trainer")

def test_hangs(throughput, make_trainer):
    started = pathlib.Path("started").absolute()
    def hang():
        started.touch()
        time.sleep(600)
    throughput.fit(lambda: make_trainer(hang, trainer_cls=DataParallelTrainer))

def test_last():
    pathlib.Path("last").touch()
"""


def test_a_trainer_of_the_users_own_is_measured_and_gated(project):
    project.write("test_own.py", OWN_TRAINER)
    saved = project.run("test_own.py::test_it", "--raytrain-save", STEP_S=0.1).result
    rounds = rounds_of(saved)
    assert (saved["saved"], [one["rows"] for one in rounds]) == ("saved", [25, 25])
    assert [worker["rows"] for worker in saved["fits"][0]["workers"]] == [40, 10]
    fit, promised = saved["fits"][0], format1_result("training")["fits"][0]
    assert fit.keys() >= promised.keys()
    assert fit["workers"][0].keys() >= promised["workers"][0].keys()
    assert fit["timers"]["train.step"].keys() >= promised["timers"]["train.step"].keys()
    assert 0.4 * saved["rounds"] <= saved["seconds"] < saved["metrics"]["fit_s"]["value"]
    assert 0 < saved["metrics"]["startup_s"]["value"] < saved["metrics"]["fit_s"]["value"]
    assert all(round_["machine"] for round_ in rounds)

    done = project.run("-k", "test_it or raises or not_a", STEP_S=0.5)
    slower, raises, not_a_trainer = done.results
    assert (slower["outcome"], slower["verdict"]) == ("failed", "regressed")
    first_lines = done.text.partition("test_raises _")[2].splitlines()[1:4]
    assert first_lines[0] == "The train function failed on rank 1:"
    assert first_lines[2].endswith("in broken")
    assert raises["failure"].endswith("KeyError: 'no such key'")
    assert "Started training worker group" in done.text
    assert "State API may be temporarily unavailable" not in done.text
    assert "not a str" in not_a_trainer["failure"]


def test_a_fit_has_a_deadline(project):
    project.write("test_own.py", OWN_TRAINER)
    shared = project.path / "shared"
    done = project.run(
        "-k", "hangs or last", "--raytrain-timeout=3", f"--raytrain-storage={shared}"
    )
    assert "The fit did not finish in 3 s" in done.result["failure"]
    assert done.result["setting"]["checkpoints"] == "folder"
    assert (project.path / "last").exists()
    assert list(shared.iterdir()) == []


def test_ctrl_c_during_a_fit_ends_the_whole_run(project):
    project.write("test_own.py", OWN_TRAINER)
    with subprocess.Popen(
        project.command("-k", "hangs or last"),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as run:
        try:
            assert wait_for((project.path / "started").exists)
            os.killpg(run.pid, signal.SIGINT)
            assert run.wait(120) == pytest.ExitCode.INTERRUPTED
        finally:
            run.kill()
    assert not (project.path / "last").exists()
