"""What each job must write, computed with NumPy from the generator, without Ray or the store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pytest_raytrain.workloads.table_jobs import shop
from pytest_raytrain.workloads.table_jobs.case import TransformCase

# SplitMix64's multiplier spreads a change of any bit over the higher ones.
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


@dataclass(frozen=True)
class Summary:
    """It does not depend on the order of the rows or the columns, or on how files divide them."""

    columns: list[str]
    rows: int
    checksum: str


def summary_of(parts: Iterable[pa.Table]) -> Summary:
    columns: set[str] = set()
    rows = checksum = 0
    for part in parts:
        hashes = np.ones(len(part), np.uint64)
        for name in sorted(part.column_names):
            hashes = (hashes + part[name].to_numpy().astype(np.uint64)) * _MIXER
            # Without this the sum is linear, and values could change rows unnoticed.
            hashes ^= hashes >> np.uint64(31)
        columns.update(part.column_names)
        rows += len(part)
        checksum += int(hashes.sum())
    return Summary(sorted(columns), rows, f"{checksum % 2**64:016x}")


def is_sorted(parts: Iterable[pa.Table], column: str) -> bool:
    """Tells whether each part ascends and no two overlap. The parts may come in any order."""
    ranges = []
    for values in (part[column].to_numpy() for part in parts if len(part)):
        if (np.diff(values) < 0).any():
            return False
        ranges.append((values[0], values[-1]))
    return all(end <= start for (_, end), (start, _) in pairwise(sorted(ranges)))


def expected(case: TransformCase) -> Iterator[pa.Table]:
    """Yields the rows of the case's output in parts, and in no set order."""
    return {"aggregate": _totals, "join": _with_regions, "sort": _amounts}[case.operation](case)


def _totals(case: TransformCase) -> Iterator[pa.Table]:
    counts, cents = np.zeros((2, shop.PRODUCTS), np.int64)
    for orders in _paid_orders(case):
        np.add.at(counts, orders["product_id"], 1)
        np.add.at(cents, orders["product_id"], orders["cents"])
    sold = np.flatnonzero(counts)
    yield pa.table({"product_id": sold, "orders": counts[sold], "cents": cents[sold]})


def _with_regions(case: TransformCase) -> Iterator[pa.Table]:
    rows = shop.customers_per_file(case.rows_per_file)
    files = (shop.customers(number, rows) for number in range(case.files))
    # A customer's id is its position among all the customers.
    regions = np.concatenate([file["region"].to_numpy() for file in files])
    for orders in _paid_orders(case):
        kept = {name: orders[name] for name in ("order_id", "customer_id", "cents")}
        yield pa.table({**kept, "region": regions[orders["customer_id"]]})


def _amounts(case: TransformCase) -> Iterator[pa.Table]:
    for orders in _paid_orders(case):
        yield pa.table({name: orders[name] for name in ("order_id", "cents")})


def _paid_orders(case: TransformCase) -> Iterator[dict[str, np.ndarray]]:
    customers = case.files * shop.customers_per_file(case.rows_per_file)
    for number in range(case.files):
        orders = shop.orders(number, case.rows_per_file, customers=customers).drop_columns("note")
        is_paid = orders["status"].to_numpy() == shop.PAID
        yield {name: orders[name].to_numpy()[is_paid] for name in orders.column_names}
