"""When a rate that is being watched has settled."""

import pytest

from pytest_raytrain.gate.steadiness import Total, settled_from


def watched(rows_at, seconds):
    return [Total(tick / 2, rows_at(tick / 2)) for tick in range(2 * seconds + 1)]


@pytest.mark.parametrize(
    ("rows_at", "seconds", "is_settled"),
    [
        (lambda time: 100 * time, 30, True),
        (lambda time: 100 * time, 29, False),
        (lambda time: 100 * max(time - 8, time / 10), 30, True),
        (lambda time: time**2, 60, False),
        (lambda time: 1000 * (time // 3), 33, True),
        (lambda time: 1000 * (time // 10), 40, False),
        (lambda time: 100 * min(time, 20), 90, False),
    ],
    ids=["even", "short", "late start", "rising", "in blocks", "few blocks", "stalled"],
)
def test_a_rate_has_settled_once_its_last_two_thirds_agree(rows_at, seconds, is_settled):
    assert (settled_from(watched(rows_at, seconds), 30) is not None) == is_settled
