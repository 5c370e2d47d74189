"""Speeds up the processes that the tests start. Each of them imports this module as it starts."""

import gc
import os
import sys

# Most of them do little but import, which the garbage collector slows.
gc.set_threshold(1_000_000, 20, 100)

# In the files that conftest.py lists under ALWAYS_FORKED, workers are forked whatever the product's
# own switch says. A node fault looks for the raylet among a worker's parents, and spares the head.
_is_launcher = "".join(sys.orig_argv[1:2]).endswith("forks/launcher.py")
_is_on_head = any(word.endswith("/raylet") for word in sys.orig_argv)
if _is_launcher and _is_on_head and os.path.exists(os.environ.get("ALWAYS_FORK", "")):
    os.environ["RAYTRAIN_FORKS_SWITCH"] = os.devnull
