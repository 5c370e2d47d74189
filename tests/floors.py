"""Writes pip constraints that hold every direct dependency at its declared lower bound."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
floors = [requirement.split(">=") for requirement in project["dependencies"]]
Path(sys.argv[1]).write_text("".join(f"{name.split('[')[0]}=={low}\n" for name, low in floors))
