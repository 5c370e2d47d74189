"""The run's cluster and store. Each starts as soon as a test is known to need it."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from pytest_raytrain.plugin.option_values import EMBEDDED
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.signals import stop_on_sigterm
from pytest_raytrain.plugin.suites import IMAGE_CHOICES, corpus_size

if TYPE_CHECKING:
    from pytest_raytrain.cluster.pool import ClusterPool
    from pytest_raytrain.storage.corpus import ImageCorpus
    from pytest_raytrain.storage.session import Storage

_SERVICES: "pytest.StashKey[Services]" = pytest.StashKey()


def services_of(config: pytest.Config) -> "Services":
    if _SERVICES not in config.stash:
        config.stash[_SERVICES] = Services(config)
    return config.stash[_SERVICES]


class Services:
    """A fixture takes over what was started early, and closes it. The run closes what is left."""

    def __init__(self, config: pytest.Config) -> None:
        self._settings = config.stash[SETTINGS]
        self._pool: ClusterPool | None = None
        self._storage: Storage | None = None
        self._corpus: ImageCorpus | None = None
        self._closing_storage = ExitStack()
        stop_on_sigterm(config)
        config.add_cleanup(self.close_pool)
        config.add_cleanup(self.close_storage)

    def pool(self) -> "ClusterPool":
        """Returns the pool, with the present environment, which fixtures may have changed."""
        from pytest_raytrain.cluster.pool import ClusterPool

        settings = self._settings
        # Only on AWS itself may workers need the instance's role.
        env = {} if settings.s3 == "aws" else {"AWS_EC2_METADATA_DISABLED": "true"}
        env |= {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        if self._pool is None:
            self._pool = ClusterPool(settings.address, env, settings.timeout_s, settings.code)
        self._pool.use_environment(env)
        return self._pool

    def storage(self) -> "Storage":
        from pytest_raytrain.storage.session import open_storage

        if self._storage is None:
            opening = open_storage(self._settings.s3, self._settings.storage)
            self._storage = self._closing_storage.enter_context(opening)
        return self._storage

    def corpus(self) -> "ImageCorpus":
        from pytest_raytrain.storage.images.source import Choices

        if self._corpus is None:
            settings = self._settings
            choices = Choices(**{key: settings.overrides.get(key) for key in IMAGE_CHOICES})
            count = corpus_size(settings)
            self._corpus = self.storage().stage_images(settings.images, count, choices)
        return self._corpus

    def close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def close_storage(self) -> None:
        self._storage = self._corpus = None
        self._closing_storage.close()

    def start_cluster_for(self, item: pytest.Item) -> None:
        """Starts the cluster in the background, while the test's store starts and takes images."""
        is_needed = _uses(item, "ray_cluster", "_raytrain_connect")
        if is_needed and not (self._pool or self._settings.address):
            from pytest_raytrain.cluster.shape import local_shape
            from pytest_raytrain.plugin.gating.conditions import may_fork

            self.pool().start_early(local_shape(self._settings.cluster), forks=may_fork(item))

    def start_all_for(self, item: pytest.Item) -> None:
        """Starts what a test needs. Both sides do so at once, and then run fixtures in turn."""
        self.start_cluster_for(item)
        if _uses(item, "_raytrain_store") and self._settings.s3 in EMBEDDED:
            self.storage()
            if _uses(item, "image_corpus") and not self._settings.images:
                self.corpus()
        if self._pool:
            self._pool.wait_for_cluster()


def _uses(item: pytest.Item, *fixtures: str) -> bool:
    """A host repo may redefine a public name, so that counts only beside a private one."""
    return set(fixtures).issubset(getattr(item, "fixturenames", ()))
