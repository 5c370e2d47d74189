"""Adds each customer's region to the orders, and scores the orders for fraud."""

import numpy as np
import ray


def fraud_score(batch):
    history = np.outer(batch["amount"], np.linspace(0.5, 1.5, 64))
    for _ in range(25):
        history = np.tanh(history) + np.sin(history)
    batch["score"] = history.mean(axis=1)
    return batch


ray.init()
orders = ray.data.read_parquet("data/orders")
customers = ray.data.read_parquet("data/customers")
joined = orders.join(customers, join_type="inner", num_partitions=2, on=("customer",))
joined.map_batches(fraud_score, batch_size=4096).write_parquet("out/scored")
