"""Real photographs, from scikit-image and scikit-learn, at ImageNet's size.

python -m benchmarks.photographs [FOLDER] compares their cost with the generated images', and writes
them to FOLDER as class folders for --raytrain-images.
"""

import io
import sys
import time
from pathlib import Path
from statistics import fmean, median

import skimage.data
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from pytest_raytrain.storage.generated import generate_image

# This quality gives about 100 KB at this size, which is near what ImageNet's files have.
QUALITY = 96


def photographs() -> dict[str, bytes]:
    pixels = {name: load_sample_image(f"{name}.jpg") for name in ("china", "flower")}
    for name in ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field"):
        pixels[name] = getattr(skimage.data, name)()
    encoded = {}
    for name, array in pixels.items():
        file = io.BytesIO()
        ImageOps.fit(Image.fromarray(array), (500, 375)).save(file, "JPEG", quality=QUALITY)
        encoded[name] = file.getvalue()
    return encoded


def decode_ms(images: list[bytes]) -> float:
    start = time.thread_time()
    for data in images:
        Image.open(io.BytesIO(data)).convert("RGB")
    return 1000 * (time.thread_time() - start) / len(images)


def main() -> None:
    real = photographs()
    sets = {
        "photographs": list(real.values()) * 9,
        "generated": [generate_image("train", index) for index in range(64)],
    }
    # The two sets take turns, so that both see the same machine.
    times = [{name: decode_ms(images) for name, images in sets.items()} for _ in range(21)]
    for name, images in sets.items():
        size, spent = fmean(map(len, images)) / 1000, median(turn[name] for turn in times)
        print(f"{name}: {size:.0f} KB, {spent:.2f} ms to decode")
    print(f"ratio: {median(turn['generated'] / turn['photographs'] for turn in times):.2f}")
    for folder in map(Path, sys.argv[1:]):
        for name, data in real.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{name}.JPEG").write_bytes(data)


if __name__ == "__main__":
    main()
