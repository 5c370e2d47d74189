"""Each Ray worker imports this module as it starts, so that it can be asked where it is."""

from pytest_raytrain.cluster import worker_stacks

worker_stacks.serve()
