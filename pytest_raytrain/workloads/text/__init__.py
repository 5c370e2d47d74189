"""The text suite's cases: documents, their tokens, and a language model that trains on them."""
