"""Starts a local cluster's workers as forks of a process that has their libraries imported.

The raylet runs `launcher` in place of Ray's own script. That hands the start over to a `server`,
or starts the worker as Ray would. They and the driver meet in one folder.
"""

from collections.abc import Set
from pathlib import Path

FOLDER_VARIABLE = "RAYTRAIN_FORKS"
SWITCH_VARIABLE = "RAYTRAIN_FORKS_SWITCH"
"""This variable names a file. Workers are forked only while that file exists."""
LAUNCHER = str(Path(__file__).with_name("launcher.py"))
SERVER, DEMAND = f"{__name__}.server", f"{__name__}.demand"
# These are slow to import and safe to fork, as every DataLoader shows. None starts CUDA on import.
ON_DEMAND = ("ray.train", "torch", "torchvision")


def ask_for(folder: Path, modules: Set[str]) -> None:
    """Has the servers import those of the modules that they may, before their next fork."""
    for name in modules & set(ON_DEMAND):
        (folder / f"{name}.wanted").touch()
