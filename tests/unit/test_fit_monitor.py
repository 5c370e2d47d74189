"""Reading the machine while a fit's ranks go through their rounds."""

from test_metered import Rank

from pytest_raytrain.measure.fits.monitor import FitMonitor, RankMessage
from pytest_raytrain.measure.instruments import Instrument, Instruments, Readings
from pytest_raytrain.measure.instruments.object_store import ObjectStoreUse


def test_the_machine_is_read_in_step_with_the_slowest_rank_of_the_last_attempt():
    class Probe(Instrument):
        def start(self):
            self.since = clock.now

        def stop(self, rounds=1):
            return Readings((self.since, clock.now))

    clock = Rank(0)
    monitor = FitMonitor(
        Instruments([ObjectStoreUse(lambda: clock.now, lambda: None, bool), Probe()]),
        lambda: clock.now,
    )
    attempt = [(0, None), (1, None), (0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (1, 2)]
    for rank, index in attempt * 2:
        clock.sleep(1)
        monitor.hear([RankMessage(rank, round=index)])
    monitor.finish()
    assert monitor.restarts == 1
    assert {index: seen.machine for index, seen in monitor.readings.items()} == {
        0: (11, 15),
        1: (15, 16),
    }
    assert monitor.readings[0].samples["peak_object_store_bytes"] == 15


def test_a_new_rank_may_be_the_first_to_begin_after_a_resize():
    monitor = FitMonitor(Instrument())
    monitor.hear([RankMessage(0, group="a"), RankMessage(1, group="b"), RankMessage(0, group="b")])
    assert (monitor.restarts, sorted(monitor.actors)) == (1, [0, 1])
