"""A shop's orders and customers, which the same numbers always generate alike.

Most of the orders' bytes are in a text column that no job needs, so a lost projection shows.
"""

import numpy as np
import pyarrow as pa

PRODUCTS = 1000
STATUSES = 4
PAID = 0
_ORDERS_A_CUSTOMER = 10
_REGIONS = 25
_MOST_CENTS = 100_000
_TEXT_BYTES = 96


def customers_per_file(orders_per_file: int) -> int:
    return orders_per_file // _ORDERS_A_CUSTOMER


def orders(number: int, rows: int, *, customers: int) -> pa.Table:
    chance = np.random.default_rng([1, number])
    return pa.table(
        {
            "order_id": np.arange(number * rows, (number + 1) * rows),
            "customer_id": chance.integers(customers, size=rows),
            "product_id": chance.integers(PRODUCTS, size=rows),
            "status": chance.integers(STATUSES, size=rows),
            "cents": chance.integers(1, _MOST_CENTS, size=rows),
            "note": _texts(chance, rows),
        }
    )


def customers(number: int, rows: int) -> pa.Table:
    chance = np.random.default_rng([2, number])
    return pa.table(
        {
            "customer_id": np.arange(number * rows, (number + 1) * rows),
            "region": chance.integers(_REGIONS, size=rows),
        }
    )


def _texts(chance: np.random.Generator, rows: int) -> pa.Array:
    letters = chance.integers(ord("a"), ord("z") + 1, (rows, _TEXT_BYTES), dtype=np.uint8)
    return pa.array(letters.view(f"S{_TEXT_BYTES}").ravel(), pa.string())
