"""Watches Ray Data. Apart from `callback`, these modules do not import Ray."""
