"""Writes pip constraints that hold every direct dependency at its declared lower bound.

Usage: floors.py FILE [DEPENDENCY TO LEAVE OUT ...]
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
_, file, *left_out = sys.argv
floors = [requirement.split(">=") for requirement in project["dependencies"]]
pins = [f"{name.split('[')[0]}=={low}\n" for name, low in floors if name not in left_out]
Path(file).write_text("".join(pins))
