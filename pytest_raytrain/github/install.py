"""The action's first step installs what the project locks, and this release of the plugin.

It runs as a script before anything is installed, so it has only the standard library.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Sequence
from pathlib import Path

_PLUGIN = "pytest-raytrain"
# Each of these commands prints its lock as a requirements file. uv fetches the tool and runs it.
_EXPORTS = {
    "poetry.lock": "--with poetry-plugin-export poetry export --all-groups --with-credentials",
    "pdm.lock": "pdm export",
    "Pipfile.lock": "pipenv requirements --dev --hash",
}


def install(action: Path, temporary: Path, extra: Sequence[str], lock_args: Sequence[str]) -> None:
    """`extra` is what the workflow asks for besides the lock."""
    uv = _uv(temporary)
    python = _python(uv, temporary)
    # A project may list the plugin under another URL, or by a name that no index has.
    override = temporary / "override.txt"
    override.write_text(f"{_PLUGIN} @ {action.as_uri()}")
    # uv picks the build of torch that suits the runner's driver, or without a GPU the small one.
    pip = [uv, "pip", "install", f"--python={python}", "--torch-backend=auto", "--compile-bytecode"]
    itself = ["--editable", "."] if _is_a_package() else []
    exported = [command for name, command in _EXPORTS.items() if Path(name).exists()]
    if Path("uv.lock").exists():
        options = ["--frozen", "--inexact", "--compile-bytecode", f"--no-install-package={_PLUGIN}"]
        prefix = str(python.parents[1])
        _run(
            [uv, "sync", f"--python={python}", *options, *lock_args], UV_PROJECT_ENVIRONMENT=prefix
        )
        wanted = list(extra)
    elif Path("pylock.toml").exists():
        _run([*pip, "--requirement", "pylock.toml", *lock_args])
        wanted = list(extra or itself)
    elif exported:
        command = [uv, "tool", "run", f"--python={python}", *exported[0].split(), *lock_args]
        requirements = temporary / "locked.txt"
        requirements.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        wanted = ["--requirement", str(requirements), *(extra or itself)]
    else:
        files = {"--requirement": "requirements.txt", "--constraint": "constraints.txt"}
        listed = [f"{option}={name}" for option, name in files.items() if Path(name).exists()]
        wanted = list(extra or [*listed, *itself])
    # A package that the lock has installed keeps its version, unless the plugin needs a newer one.
    _run([*pip, "--override", override.as_uri(), str(action), *wanted])


def _uv(temporary: Path) -> str:
    """Returns uv's path. It stays on PATH, since the gate installs the other side's pins too."""
    if installed := shutil.which("uv"):
        return installed
    _run([sys.executable, "-m", "pip", "install", "--quiet", f"--target={temporary}/uv", "uv>=0.8"])
    _add_to_path(temporary / "uv/bin")
    return str(temporary / "uv/bin/uv")


def _python(uv: str, temporary: Path) -> Path:
    """Returns the job's Python, or a new environment's if the system manages the job's."""
    is_managed = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
    if sys.prefix != sys.base_prefix or not is_managed:
        return Path(sys.executable)
    folder = temporary / "venv"
    _run([uv, "venv", "--system-site-packages", f"--python={sys.executable}", str(folder)])
    _add_to_path(folder / "bin")
    return folder / "bin/python"


def _is_a_package() -> bool:
    """A pyproject.toml may hold nothing but the settings of tools."""
    path = Path("pyproject.toml")
    content = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    if not content.get("tool", {}).get("poetry", {}).get("package-mode", True):
        return False
    return Path("setup.py").exists() or "project" in content or "build-system" in content


def _add_to_path(folder: Path) -> None:
    """Puts the folder on PATH from the job's next step on."""
    with Path(os.environ["GITHUB_PATH"]).open("a", encoding="utf-8") as file:
        print(folder, file=file)


def _run(command: Sequence[str], **variables: str) -> None:
    subprocess.run(command, env=os.environ | variables, check=True)


if __name__ == "__main__":
    scratch = Path(os.environ["RUNNER_TEMP"], "raytrain-install")
    scratch.mkdir(exist_ok=True)
    extra, lock_args = shlex.split(os.environ["INSTALL"]), shlex.split(os.environ["LOCK_ARGS"])
    try:
        install(Path(os.environ["GITHUB_ACTION_PATH"]).resolve(), scratch, extra, lock_args)
    except subprocess.CalledProcessError as error:
        sys.exit(f"::error::The install failed at `{shlex.join(error.cmd)}`. Its error is above.")
