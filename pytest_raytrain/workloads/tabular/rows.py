"""The rows of the shuffled tabular task: uniform random values."""

import numpy as np
import pyarrow as pa

# Each of these columns has a cardinality and the size of its embedding.
EMBEDDED = {
    f"embedding_{number}": sizes
    for number, sizes in enumerate(
        [
            *[(2385, 12), (201, 8), (201, 8), (6, 3), (19, 5), (1441, 11), (201, 8), (22, 5)],
            *[(156, 8), (1216, 11), (9216, 14), (88999, 17), (941792, 20), (9405, 14)],
            *[(83332, 17), (828767, 20), (945195, 20)],
        ]
    )
}
ONE_HOT = {"one_hot_0": 3, "one_hot_1": 50}
CARDINALITIES = {name: count for name, (count, _) in EMBEDDED.items()} | ONE_HOT
COLUMNS = ["row_id", *CARDINALITIES, "label"]


def random_table(number: int, rows: int) -> pa.Table:
    chance = np.random.default_rng([42, number])
    ids = np.arange(number * rows, (number + 1) * rows)
    values = {name: chance.integers(count, size=rows) for name, count in CARDINALITIES.items()}
    return pa.table({"row_id": ids, **values, "label": chance.random(rows)})
