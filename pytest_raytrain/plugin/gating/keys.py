"""Builds the key of a test's baseline. Users have stored these, so a changed key loses one."""

from urllib.parse import urlsplit

import pytest

from pytest_raytrain.measure.machine import local_facts
from pytest_raytrain.model.measurement import Key, Machine
from pytest_raytrain.plugin.marker import key_of
from pytest_raytrain.plugin.options import SETTINGS
from pytest_raytrain.plugin.stash import CONNECTION, RUNS_SCRIPT, STORAGE
from pytest_raytrain.plugin.suites import corpus_size, suite_setting
from pytest_raytrain.text import digest, slug


def baseline_key(item: pytest.Function) -> Key:
    """Returns the key of a test whose fixtures are set up. It holds no host name or path."""
    connection = item.stash.get(CONNECTION, None)
    facts = connection.facts if connection else local_facts()
    name = item.config.stash[SETTINGS].machine or machine_name(facts)
    return Key(test=key_of(item), machine=Machine(name=name, facts=facts), setting=_setting(item))


def expected_setting(item: pytest.Function) -> dict[str, str] | None:
    """Returns the setting before any fixture, so without the cluster, or None if it is unknown."""
    settings, setting = item.config.stash[SETTINGS], _setting(item)
    if "image_corpus" not in item.fixturenames:
        return setting
    return None if settings.images else setting | {"data": f"generated-{corpus_size(settings)}"}


def _setting(item: pytest.Function) -> dict[str, str]:
    settings, fixtures = item.config.stash[SETTINGS], item.fixturenames
    setting = suite_setting(item)
    if connection := item.stash.get(CONNECTION, None):
        label = connection.shape.label
        setting["cluster"] = f"{label}-attached" if connection.cluster.attached else label
        if connection.objects_on_disk:
            setting["object_store"] = "disk"
    if settings.storage and ("_raytrain_trainers" in fixtures or RUNS_SCRIPT in item.stash):
        setting["checkpoints"] = "store" if settings.storage.startswith("s3://") else "folder"
    if "_raytrain_store" in fixtures or setting.get("checkpoints") == "store":
        setting["store"] = store_name(settings.s3)
    storage = item.config.stash.get(STORAGE, None)
    if storage and storage.data and "image_corpus" in fixtures:
        setting["data"] = storage.data
    return setting


def store_name(choice: str) -> str:
    """Names a store without its port, since a server that a job starts often gets a new one."""
    if not (host := urlsplit(choice).hostname):
        return choice
    return "url-local" if host in ("localhost", "127.0.0.1", "::1") else f"url-{digest(host, 6)}"


def machine_name(facts: dict[str, str]) -> str:
    cores = f"{facts['cores']}c {facts.get('cores_by', '')}"
    words = f"{facts['cpu']} {cores} {facts['memory']} {facts.get('gpu', '')}"
    # The digest tells apart what the words leave out.
    is_complete = slug(words, 200) == slug(words, 70) and "nodes" not in facts
    return slug(words, 70) if is_complete else f"{slug(words, 70)}-{digest(facts, 6)}"
