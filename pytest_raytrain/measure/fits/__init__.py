"""A fit as the driver sees it: following its ranks, and making rounds of their logs."""
