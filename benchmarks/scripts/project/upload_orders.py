"""Sends the orders to a slow service, a batch at a time."""

import time

import ray


def send(batch):
    time.sleep(0.05)


with ray.init():
    for batch in ray.data.read_parquet("data/orders").iter_batches(batch_size=2000):
        send(batch)
