"""However a run ends, nothing of ours is left; and while it runs, it stays on loopback."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from waiting import wait_for

PERF_TESTS = Path(__file__).parents[2] / "perf_tests"

TESTS = """
import json, os, pathlib, time, psutil, ray

def test_first(throughput, ray_cluster, s3_store):
    def work():
        # A daemon that a task started, and that has no parent of ours any more.
        ray.get(ray.remote(lambda: os.system("setsid sleep 600 >/dev/null 2>&1 &")).remote())
        ours = [process.pid for process in psutil.Process().children(recursive=True)]
        pathlib.Path("draft").write_text(json.dumps(ours))
        os.rename("draft", "pids")
        assert os.environ["ENDING"] != "failure"
        ray.get(ray.remote(lambda: time.sleep(600)).remote())
    throughput(work)

def test_second():
    pathlib.Path("second").touch()
"""


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def short_tmp():
    """Short enough for Ray's sockets, or the plugin would use /tmp itself."""
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        yield folder


@pytest.mark.parametrize("ending", ["failure", "SIGINT", "SIGTERM", "SIGKILL", "SIGKILL-xdist"])
def test_nothing_is_left(project, short_tmp, ending):
    project.write("test_it.py", TESTS)
    name, _, xdist = ending.partition("-")

    def logs():
        return list(Path(short_tmp).glob("raytrain-*/service.log"))

    with subprocess.Popen(
        project.command("--raytrain-json=result.json", *["-n", "1"] * bool(xdist)),
        env={**os.environ, "ENDING": ending, "TMPDIR": short_tmp},
        start_new_session=True,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as run:
        try:
            assert wait_for((project.path / "pids").exists)
            assert len(logs()) == 2 or name == "failure"
            if xdist:
                run.kill()  # The controller alone: its workers must notice.
            elif name != "failure":
                os.killpg(run.pid, getattr(signal, name))
            status = run.wait(120)
        finally:
            run.kill()
    pids = json.loads((project.path / "pids").read_text())
    assert len(pids) > 8
    assert wait_for(lambda: not any(map(alive, pids)), 60)
    assert wait_for(lambda: not logs(), 60)
    assert (project.path / "second").exists() == (name == "failure")
    assert status == {"failure": 1, "SIGKILL": -9}.get(name, pytest.ExitCode.INTERRUPTED)
    if name in ("SIGINT", "SIGTERM"):
        assert json.loads((project.path / "result.json").read_text())["complete"] is False


def test_sigterm_still_ends_the_run_in_order_after_ray_has_shut_down(project):
    tests = """
    import os, signal, time
    def test_first(ray_cluster): pass
    def test_later(): os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)
    """
    project.write("test_it.py", tests)
    assert project.run().status == pytest.ExitCode.INTERRUPTED


def test_the_suites_run_on_mock_gpus_and_contact_only_loopback(project, require):
    """In a network namespace, so that an attempt could reach nothing even if it were made."""
    isolate = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ["strace", "ip", "unshare"]))
    require(tools and subprocess.run([*isolate, "true"]).returncode == 0, "strace and unshare")
    trace = project.path / "trace"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    prefix = [*isolate, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    prefix += ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", trace]
    # pyarrow, boto3 and torch.distributed each open their own sockets.
    selection = "(random_crop and (s3_parquet or s3_url_image)) or torch-jpeg-full"
    sizes = ["batches=2", "epochs=1", "rows=9", "val_rows=4", "checkpoints=s3"]
    sizes += ["loader_processes=0", "measure=pass"]
    done = project.run(
        *(PERF_TESTS, "-k", selection, "--mock-gpu", "--benchmark-disable"),
        *(f"--raytrain-set={size}" for size in ["images=8", "batch_size=4", *sizes]),
        prefix=prefix,
    )
    assert " 3 passed" in done.text
    assert {result["accelerator"] for result in done.results} == {"mock"}
    assert not list(project.path.glob("*ray*"))  # This folder was its home.
    found = re.findall(
        r'(\w+)\(.*htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()
    )
    assert len(found) > 20
    beyond = {
        (call, address, port)
        for call, port, address in found
        if not ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    }
    assert beyond == set()
