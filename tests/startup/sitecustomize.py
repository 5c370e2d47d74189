"""For the processes that the tests start. Most do little but import, a tenth of it collecting."""

import gc

gc.set_threshold(50_000, 20, 100)
