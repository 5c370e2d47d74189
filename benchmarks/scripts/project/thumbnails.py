"""Makes a thumbnail of each photograph."""

import numpy as np
import ray
from PIL import Image, ImageFilter


def thumbnail(row):
    image = Image.fromarray(row["image"]).filter(ImageFilter.MedianFilter(3))
    return {"image": np.asarray(image.resize((32, 32)))}


ray.data.read_images("data/photographs").map(thumbnail).write_images("out/small", column="image")
