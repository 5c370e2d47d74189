"""For the processes that the tests start. Most do little but import, which collecting slows."""

import gc
import os
import sys

gc.set_threshold(1_000_000, 20, 100)

_is_worker = "setup_worker.py" in "".join(sys.orig_argv[1:2]) and "RAY_TMPDIR" in os.environ
if _is_worker and os.environ.get("FORKED_WORKERS") == "1":
    import fork_server

    fork_server.hand_over_worker()
