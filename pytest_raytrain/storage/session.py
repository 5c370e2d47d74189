"""The store of one pytest run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_raytrain.process.service import Service
from pytest_raytrain.storage import embedded, external
from pytest_raytrain.storage.corpus import ImageCorpus
from pytest_raytrain.storage.generated import generated_images
from pytest_raytrain.storage.images.finding import find_images
from pytest_raytrain.storage.images.source import Choices
from pytest_raytrain.storage.images.staging import stage
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.store import S3Store

if TYPE_CHECKING:
    from pytest_raytrain.storage.proxy import StoreProxy


@dataclass
class Storage:
    store: S3Store
    service: Service | None = None
    data: str | None = None
    """The name of the staged images in a baseline's key."""
    found: str | None = None
    """A line for the summary, which says how the user's images were read."""
    proxy: "StoreProxy | None" = None
    """The proxy in front of the store, while a test uses `proxied_s3_store`."""

    def stage_images(
        self, location: str | None, count: int, choices: Choices | None = None
    ) -> ImageCorpus:
        """Copies up to `count` images of each split. Without a location, it generates them."""
        if location is None:
            corpus, _ = stage(find_images(Place(str(generated_images(count)))), self.store, count)
            # Their bytes may differ with Pillow's version, which must not make a baseline vanish.
            self.data, self.found = f"generated-{count}", None
        else:
            source = find_images(Place.parse(location, self.store), choices)
            corpus, fingerprint = stage(source, self.store, count)
            self.data = f"own-{fingerprint}"
            self.found = f"Images in {location}: {source.describe(count)}"
        return corpus

    def trouble(self) -> str | None:
        """Says why the embedded server has stopped, if it has."""
        return self.service.failure() if self.service else None


@contextmanager
def open_storage(choice: str, location: str | None) -> Iterator[Storage]:
    if choice in ("moto", "minio"):
        store, service = embedded.start_server(choice)
        try:
            yield Storage(store, service)
        finally:
            service.stop()
    else:
        store = external.connect(choice, location)
        external.check_through_pyarrow(store)
        try:
            yield Storage(store)
        finally:
            external.remove_own_prefix(store)
