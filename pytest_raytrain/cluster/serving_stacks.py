"""Each Ray worker imports this as it starts."""

from pytest_raytrain.cluster import worker_stacks

worker_stacks.serve()
