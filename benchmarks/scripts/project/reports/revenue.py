"""Prints the revenue of each weekday. It is run as a module."""

import pandas as pd
import ray


def with_weekday(frame):
    frame["weekday"] = frame["day"].apply(lambda text: pd.Timestamp(text).day_name())
    frame["revenue"] = frame.apply(lambda order: round(order["amount"] * 1.19, 2), axis=1)
    return frame


def main():
    orders = ray.data.read_parquet("data/orders").map_batches(with_weekday, batch_format="pandas")
    print(orders.groupby("weekday", num_partitions=2).sum("revenue").to_pandas())


if __name__ == "__main__":
    main()
