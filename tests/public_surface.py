"""What docs/reference.md offers, as data. `python tests/public_surface.py` prints it."""

import dataclasses
import inspect
import json

from _pytest.config.argparsing import Parser
from _pytest.fixtures import getfixturemarker

import pytest_raytrain
from pytest_raytrain import plugin, workloads
from pytest_raytrain.measure.metrics import BUILT_IN
from pytest_raytrain.plugin import marker

# Fixtures make these, and a user's program does not.
NOT_CONSTRUCTED = {"MakeTrainer", "RunOnWorkers", "Throughput", "TrainFaults"}


def parameters(function):
    def default(value):
        plain = isinstance(value, str | int | float | tuple | None)
        return repr(value) if plain else "required" if value is inspect.Parameter.empty else "some"

    found = inspect.signature(function).parameters.values()
    return [f"{one.name} {one.kind.name} {default(one.default)}" for one in found]


def members(name, cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    for member in sorted({*dir(cls), *(field.name for field in fields)}):
        special = member == "__call__" or (member == "__init__" and name not in NOT_CONSTRUCTED)
        value = getattr(cls, member, None)
        if inspect.isfunction(value) and (special or not member.startswith("_")):
            yield f"{name}.{member}", parameters(value)
        elif not member.startswith("_") and not hasattr(Exception, member):
            yield f"{name}.{member}", []


def surface():
    """By name: a function's parameters, or nothing."""
    found = {}
    for module in (pytest_raytrain, workloads):
        for name in module.__all__:
            value = getattr(module, name)
            found[name] = [] if inspect.isclass(value) else parameters(value)
            if inspect.isclass(value):
                found.update(members(name, value))
    parser = Parser(_ispytest=True)
    plugin.pytest_addoption(parser)
    options = [name for one in parser.getgroup("raytrain").options for name in one.names()]
    fixtures = [name for name, one in vars(plugin).items() if getfixturemarker(one)]
    names = [f"option {name}" for name in options]
    names += [f"ini key {name}" for name in parser._inidict]
    names += [f"fixture {name}" for name in fixtures if not name.startswith("_")]
    names += [f"marker keyword {name}" for name in marker._KEYWORDS]
    names += [f"metric {name} in {one.unit}, {one.better}" for name, one in BUILT_IN.items()]
    return found | {name: [] for name in names}


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in sorted(surface().items())]
    print("{\n" + ",\n".join(lines) + "\n}")
