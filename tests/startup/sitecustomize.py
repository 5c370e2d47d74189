"""For the processes that the tests start. Most do little but import, which collecting slows."""

import gc

gc.set_threshold(1_000_000, 20, 100)
