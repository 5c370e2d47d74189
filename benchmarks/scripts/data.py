"""The tables, logs and photographs that the scripts read."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

ORDERS, CUSTOMERS, PRODUCTS = 400_000, 20_000, 16_000
LOG_LINES, REVIEWS, PHOTOGRAPHS = 400_000, 20_000, 400
_FILES = 8
_WORDS = "great poor product fast slow delivery would never buy again five one stars box".split()  # noqa: SIM905


def write_data(folder: Path) -> None:
    chance = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=365)
    orders = {
        "customer": chance.integers(CUSTOMERS, size=ORDERS),
        "amount": chance.gamma(2, 30, ORDERS),
        "day": chance.choice(days.strftime("%Y-%m-%d"), ORDERS),
    }
    customers = {"customer": range(CUSTOMERS), "region": chance.integers(9, size=CUSTOMERS)}
    products = {"product": range(PRODUCTS), "price": chance.gamma(2, 9, PRODUCTS)}
    reviews = [" ".join(chance.choice(_WORDS, chance.integers(5, 30))) for _ in range(REVIEWS)]
    times = chance.choice(days.strftime("%d/%b/%Y:%H:%M:%S +0000"), LOG_LINES)
    lines = [f'host{at % 97} - - [{when}] "GET /item/{at}" 200' for at, when in enumerate(times)]
    for name in ("orders", "customers", "products", "reviews", "logs", "photographs"):
        (folder / name).mkdir(parents=True)
    for part in range(_FILES):
        pd.DataFrame(orders)[part::_FILES].to_parquet(
            folder / f"orders/{part}.parquet", index=False
        )
        pd.DataFrame(products)[part::_FILES].to_csv(folder / f"products/{part}.csv", index=False)
        texts = pd.DataFrame({"review": reviews[part::_FILES]})
        texts.to_csv(folder / f"reviews/{part}.csv", index=False)
        (folder / f"logs/{part}.log").write_text("\n".join(lines[part::_FILES]))
    pd.DataFrame(customers).to_parquet(folder / "customers/all.parquet", index=False)
    for number in range(PHOTOGRAPHS):
        noise = Image.fromarray(chance.integers(255, size=(24, 32, 3), dtype=np.uint8))
        noise.resize((320, 240)).save(folder / f"photographs/{number}.jpg")
