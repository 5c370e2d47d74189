"""Starts a script, either in place or in a copy of the project with a confined cluster."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_raytrain.cluster import local
from pytest_raytrain.cluster.forking import ForkSwitch
from pytest_raytrain.errors import RaytrainError
from pytest_raytrain.inputs.project import top_of_repository
from pytest_raytrain.process.service import folder_keeper, python_module, supervised
from pytest_raytrain.sandbox import confinement, witness
from pytest_raytrain.sandbox.places import Writable, is_url
from pytest_raytrain.sandbox.project_copy import NoCopy, ProjectCopy
from pytest_raytrain.scripts.host import ScriptHost
from pytest_raytrain.scripts.messages import GivenCluster, Launch
from pytest_raytrain.scripts.targets import Target

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection

_CHILD, _GUARDED = f"{__package__}.child", "pytest_raytrain.sandbox.guarded_process"
_STARTUP = Path(witness.__file__).with_name("startup")


class Stage:
    """This base class runs a script in place, with all its effects."""

    ending_s: float = 30
    """A script that was told to end is killed after this long."""
    fork_switch: ForkSwitch | None = None

    def __init__(self, host: ScriptHost, target: Target, folder: Path) -> None:
        self.host, self.folder = host, folder
        """The folder is a temporary one."""
        self.launch = Launch(
            target=target,
            import_path=[],
            project=host.root,
            folder=folder,
            writable=None,
            cluster=None,
            is_repeated=False,
            timeout_s=host.timeout_s,
        )

    @contextlib.contextmanager
    def started(self, socket: Path) -> Iterator["subprocess.Popen[bytes]"]:
        # On a terminal the script shares our group, to read input. Elsewhere we pass signals on.
        group = None if shares_our_terminal() else 0
        command = python_module(_CHILD, str(socket))
        yield subprocess.Popen(command, env=self.host.env, process_group=group)

    def at_home(self, text: str) -> str:
        """Replaces the paths of the copy with the project's own."""
        return text

    def refusal(self) -> str | None:
        """Says which writes of the last run the kernel has refused, if any."""
        return None

    def trouble(self) -> str | None:
        """Says why the script's cluster has stopped, if it has."""
        return None


class ConfinedStage(Stage):
    ending_s = 5

    def __init__(
        self, host: ScriptHost, target: Target, folder: Path, *, writes: Sequence[str], kept: Path
    ) -> None:
        """The copy is made in `kept`. The script may also write in that folder."""
        super().__init__(host, target, folder)
        project, here = top_of_repository(host.root) or host.root.resolve(), Path.cwd()
        real = [Path(place) for place in (*writes, *host.writable) if not is_url(place)]
        copy = ProjectCopy(project, kept, [here, target.file or target.folder], real)
        if any(place != "/" and project.is_relative_to(place) for place in writes):
            # The user has allowed the whole project, so what it writes there is to be real.
            copy = NoCopy(project)
        self.copy, self._directory, self._log = copy, copy.inside(here), folder / "refused"
        places = [str(folder), str(kept), *confinement.usual_places(), *host.writable, *writes]
        if is_attached := bool(host.connection and host.connection.cluster.attached):
            places += confinement.folders_of_ray()
        self._writable = Writable(
            places=[place if is_url(place) else os.path.realpath(place) for place in places],
            is_in_a_test=host.is_a_test,
            log=str(self._log),
            has_free_workers=is_attached,
        )
        self._cluster: local.LocalCluster | None = None
        file = target.file and copy.inside(target.file)
        import_path = sys.path if host.is_a_test else []
        self.launch = replace(
            self.launch,
            target=replace(target, folder=copy.inside(target.folder), file=file),
            import_path=[str(copy.inside(Path(entry).resolve())) for entry in import_path],
            project=copy.top,
            writable=self._writable,
        )

    def give_cluster(self, connection: "ClusterConnection", stack: contextlib.ExitStack) -> None:
        """The test's own local cluster is not confined, so the script gets another of its shape."""
        cluster = connection.cluster
        if not cluster.attached:
            self._directory.mkdir(parents=True, exist_ok=True)
            forks = connection.fork_switch is not None
            sandbox = local.Sandbox(self.folder, self._directory, self._confined)
            self._cluster = local.LocalCluster(
                connection.shape, self._env(), forks=forks, sandbox=sandbox
            )
            stack.callback(self._cluster.service.stop)
            self.fork_switch = self._cluster.set_forking(on=forks)
            cluster = replace(cluster, address=self._cluster.address)
        given_cluster = GivenCluster(connection.shape, cluster, connection.devices)
        self.launch = replace(self.launch, cluster=given_cluster)

    @contextlib.contextmanager
    def started(self, socket: Path) -> Iterator["subprocess.Popen[bytes]"]:
        self._log.unlink(missing_ok=True)
        command = self._confined(python_module(_CHILD, str(socket)))
        with self.host.renewing(self.copy):
            process = subprocess.Popen(
                supervised(command, [self.folder]),
                cwd=self._directory,
                env=self._env() | {"PWD": str(self._directory)},
                stdin=subprocess.DEVNULL,
                process_group=0,
            )
            try:
                yield process
            finally:
                process.terminate()  # The supervisor then kills all that the script started.
                process.wait()

    def at_home(self, text: str) -> str:
        return self.copy.at_home(text)

    def refusal(self) -> str | None:
        paths = self._writable.refused()
        return self._writable.refusal(paths) if paths else None

    def trouble(self) -> str | None:
        return self._cluster.service.failure() if self._cluster else None

    def _confined(self, command: Sequence[str]) -> list[str]:
        if self._writable.allows("/"):
            return list(command)
        confined = confinement.confined(command, self._writable.paths)
        return python_module(witness.__name__, *confined)

    def _env(self) -> dict[str, str]:
        env: dict[str, Any] = {**self.host.env, **self._writable.variables}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), env.get("PYTHONPATH")]))
        env["TMPDIR"] = str(self.folder / "tmp")
        if not self._writable.has_free_workers:
            address = None if self.host.connection else env.get("RAY_ADDRESS")
            env = local.on_loopback(env, self.folder) | {"RAY_ADDRESS": address}
            # This reaches a worker whose runtime_env has a PYTHONPATH of its own.
            env |= local.preloading(env, _GUARDED)
        return {name: text for name, text in env.items() if text is not None}


def shares_our_terminal() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def temporary_folder(host: ScriptHost) -> Iterator[Path]:
    keeper = folder_keeper("a script's temporary files", host.env)
    try:
        (keeper.folder / "tmp").mkdir()
        yield keeper.folder.resolve()
    finally:
        keeper.stop()


@contextlib.contextmanager
def confined_stage(
    host: ScriptHost, target: Target, writes: Sequence[str], kept: Path | None = None
) -> Iterator[ConfinedStage]:
    if not (confinement.landlock_version() or "/" in writes):
        remedy = 'writes="/"' if host.is_a_test else "--in-place"
        raise RaytrainError(
            f"This kernel or container has no Landlock, so nothing could keep {target.name} from "
            f"writing outside a copy of the project. To run it all the same, pass {remedy}."
        )
    with temporary_folder(host) as folder, contextlib.ExitStack() as stack:
        stage = ConfinedStage(host, target, folder, writes=writes, kept=kept or folder / "copy")
        if host.connection:
            stage.give_cluster(host.connection, stack)
        yield stage
