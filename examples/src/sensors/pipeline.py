"""From raw readings to features."""

from typing import Any

import numpy as np
import ray.data

SAMPLES = 4096


def summarise(batch: dict[str, Any]) -> dict[str, Any]:
    signals = np.sin(np.outer(batch["id"], np.linspace(0, 1, SAMPLES)))
    spectrum = np.abs(np.fft.rfft(signals))[:, :8].astype(np.float32) / SAMPLES
    return {"id": batch["id"], "x": spectrum, "y": spectrum.sum(axis=1, keepdims=True)}


def features(rows: int) -> ray.data.Dataset:
    summary: Any = summarise
    return ray.data.range(rows, override_num_blocks=8).map_batches(summary, batch_size=500)
