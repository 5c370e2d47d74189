"""Parquet from S3, filtered, then aggregated, joined or sorted, and written back as Parquet."""

import uuid
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray.data
from ray.data.aggregate import Count, Sum

from pytest_raytrain.process.environment import environment
from pytest_raytrain.storage.places import Place
from pytest_raytrain.storage.store import S3Store
from pytest_raytrain.workloads import tables
from pytest_raytrain.workloads.table_jobs import shop


class TableJob:
    def __init__(
        self, store: S3Store, *, operation: str, files: int, rows_per_file: int, partitions: int
    ) -> None:
        self._store, self._partitions = store, partitions
        plans = {"aggregate": self._aggregated, "join": self._joined, "sort": self._sorted}
        self._plan = plans[operation]
        self._output = Place(store.path(f"transform/{uuid.uuid4().hex}"), store)
        per_file = shop.customers_per_file(rows_per_file)
        customers = files * per_file
        generated = partial(tables.generated, store, files=files)
        make_orders = partial(shop.orders, customers=customers)
        self._orders = generated(f"orders-of-{customers}", make_orders, rows=rows_per_file)
        self.input_rows = sum(self._orders.rows)
        if operation == "join":
            # A second read of Parquet would start further workers, for seconds in every round.
            self._customers = generated("customers", shop.customers, rows=per_file, form="jsonl")
            self.input_rows += customers

    def run(self) -> None:
        self._plan().write_parquet(self._output.path(), filesystem=self._store.filesystem)

    def clear(self) -> None:
        """Removes what the last run wrote."""
        self._store.filesystem.delete_dir_contents(self._output.path(), missing_dir_ok=True)

    def written(self) -> Iterator[pa.Table]:
        """Yields the output file by file, since the whole of it may not fit in memory."""
        for path in tables.data_files(self._output, r"\.parquet"):
            yield pq.read_table(path, filesystem=self._store.filesystem)

    def _aggregated(self) -> ray.data.Dataset:
        orders = self._paid_orders("product_id", "cents")
        products = orders.groupby("product_id", num_partitions=self._partitions)
        return products.aggregate(Count(alias_name="orders"), Sum("cents", alias_name="cents"))

    def _joined(self) -> ray.data.Dataset:
        orders = self._paid_orders("order_id", "customer_id", "cents")
        customers = ray.data.read_json(self._customers.paths, filesystem=self._store.filesystem)
        return orders.join(customers, "inner", self._partitions, on=("customer_id",))

    def _sorted(self) -> ray.data.Dataset:
        return self._paid_orders("order_id", "cents").sort("cents")

    def _paid_orders(self, *columns: str) -> ray.data.Dataset:
        # By default eight actors read the footers, and starting them would fill most of a round.
        with environment({"RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1"}):
            orders = ray.data.read_parquet(self._orders.paths, filesystem=self._store.filesystem)
        orders = orders.select_columns(["status", *columns])
        # Ray would move an expression into the read, and the input would be only the paid orders.
        return orders.map_batches(keep_paid, batch_size=None, batch_format="pyarrow")


def keep_paid(orders: pa.Table) -> pa.Table:
    return orders.filter(pc.equal(orders["status"], shop.PAID)).drop_columns("status")
