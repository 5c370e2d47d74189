"""Looks at the reviews, drops the short ones, and writes the rest in a random order."""

import hashlib

import ray


def fingerprint(batch):
    texts = [text.encode() for text in batch["review"]]
    batch["hash"] = [hashlib.pbkdf2_hmac("sha256", text, b"v1", 1000).hex() for text in texts]
    return batch


reviews = ray.data.read_csv("data/reviews")
print(reviews.schema())
reviews.show(2)
reviews = reviews.filter(lambda row: len(row["review"]) > 60).map_batches(fingerprint)
reviews.randomize_block_order().write_json("out/reviews")
