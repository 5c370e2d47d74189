"""When a fit is made again."""

import pytest
from builders import measurement, reading, run

from pytest_raytrain.gate.comparison import compare
from pytest_raytrain.gate.stopping import enough
from pytest_raytrain.model.measurement import CALL, FIT
from pytest_raytrain.model.rules import Rules

SAVE = Rules(purpose="save")


@pytest.mark.parametrize(
    ("seconds", "rounds", "saving", "fits"),
    [
        (1.0, 5, False, 1),
        (1.3, 5, False, 2),
        (1.1, 5, False, 2),
        (1.1, 5, True, 1),
        (1, 2, True, 3),
    ],
)
def test_an_unclear_verdict_fits_again(seconds, rounds, saving, fits):
    before, one = measurement(run(1.0)), run(seconds, rounds)
    stops = [
        enough(before, measurement(*[one] * n, kind=FIT), SAVE if saving else Rules())
        for n in (1, 2, 3)
    ]
    assert stops.index(True) + 1 == fits


def test_a_fit_is_not_failed_for_a_machine_that_only_the_probes_found_faster():
    before = measurement(run(1.0, 5, machine=reading()))
    now = measurement(*[run(1.02, 5, machine=reading(speed=0.92))] * 2)
    verdicts = [compare(before, now.but(kind=kind), Rules()).verdict for kind in (CALL, FIT)]
    assert verdicts == ["regressed", "inconclusive"]


def test_no_more_fits_are_made_where_only_the_baseline_is_unclear():
    before = measurement(run([0.5, 1.5, 0.6, 1.4, 1.0]))
    assert compare(before, measurement(run(1.0, 5)), Rules()).verdict == "inconclusive"
    assert enough(before, measurement(run(1.0, 5), kind=FIT), Rules())
    assert not enough(before, measurement(run(1.15, 5), kind=FIT), Rules())


def test_a_second_fit_clears_one_that_was_a_little_unlucky():
    before, fits = measurement(run(1.0, 5), kind=FIT), [run(1.08, 5), run(1.0, 5)]
    first, both = (measurement(*fits[:count], kind=FIT) for count in (1, 2))
    verdicts = [compare(before, now, Rules()).verdict for now in (first, both)]
    assert (enough(before, first, Rules()), verdicts) == (False, ["inconclusive", "ok"])


def test_a_disturbed_fit_is_repeated():
    noisy, quiet = run(2.0, machine=reading(own=1, others=1)), run(1.0, machine=reading())
    assert not enough(None, measurement(noisy, kind=FIT), SAVE)
    assert enough(None, measurement(noisy, quiet, kind=FIT), SAVE)
