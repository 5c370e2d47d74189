"""Each worker of a cluster that we start imports this, so that the driver sees its datasets."""

from pytest_raytrain.ray_compat.datasets.sightings import post_from_this_worker

post_from_this_worker()
