"""Each worker of a local cluster imports this as it starts."""

from pytest_raytrain.cluster import worker_stacks

worker_stacks.serve()
