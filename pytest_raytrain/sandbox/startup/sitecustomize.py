"""Python imports this in each process under a confined script, through PYTHONPATH."""

import contextlib
import importlib
import os
import sys

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]  # noqa: PTH120
_this_module = sys.modules.pop(__name__)
# The module that this one hides still runs. Another environment may lack it, or our package.
for _name in (__name__, "pytest_raytrain.sandbox.guarded_process"):
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(_name)
sys.modules.setdefault(__name__, _this_module)
