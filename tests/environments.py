"""Virtual environments that borrow this one's libraries, so that making one takes a second."""

import subprocess
import sys
import sysconfig
import venv


def environment(folder, *, with_plugin=True):
    """Its Python. Without the plugin, our editable install's own path is left out."""
    venv.create(folder, symlinks=True)
    ours = sysconfig.get_path("purelib")
    line = f"import site; site.addsitedir({ours!r})" if with_plugin else ours
    (next(folder.glob("lib/*/site-packages")) / "zz_borrowed.pth").write_text(line + "\n")
    return folder / "bin/python"


def install(python, *what):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    command = [sys.executable, "-m", "pip", "--python", python, "install", *options, *what]
    subprocess.run(list(map(str, command)), check=True)


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=A commit")
