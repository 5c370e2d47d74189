"""Counts the reviews that are nearly the same as a known piece of spam."""

import difflib

import ray

SPAM = "great product fast delivery would buy again five stars " * 2


def looks_like_spam(row):
    return difflib.SequenceMatcher(None, SPAM, row["review"]).ratio() > 0.45


reviews = ray.data.read_csv("data/reviews")
print("spam:", reviews.filter(looks_like_spam).count())
