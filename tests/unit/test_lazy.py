"""A promise of work is told from a result."""

import asyncio
import itertools
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest
from torch.utils.data import DataLoader

from pytest_raytrain.measure.lazy import lazy_part


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: asyncio.sleep(1), "a coroutine"),
        (lambda: (row for row in [1]), "a generator"),
        (lambda: map(str, [1]), "an iterator"),
        (lambda: itertools.chain([1]), "an iterator"),
        (lambda: [Future()], "a future"),
        (lambda: {"train": DataLoader([1])}, "a DataLoader"),
        (lambda: iter(sorted([2, 1])), None),
        (lambda: [np.ones(3), pd.DataFrame(), None, "text", range(3)], None),
    ],
)
def test_what_is_lazy(make, kind):
    assert lazy_part(make()) == kind
