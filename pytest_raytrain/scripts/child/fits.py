"""Takes over the script's calls of a trainer's `fit`."""

import contextlib
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pytest_raytrain.measure.fits.monitor import FitMonitor, RankMessage
from pytest_raytrain.measure.instruments import Instrument
from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.unwinding import CutShort
from pytest_raytrain.ray_compat.datasets.lines import users_line
from pytest_raytrain.scripts.child.line import Line
from pytest_raytrain.scripts.messages import FitBegins, FitEnded, FitOrder, FromRanks

if TYPE_CHECKING:
    from pytest_raytrain.cluster.connection import ClusterConnection


class _Forwarding(FitMonitor):
    """The instruments are in pytest's process, whose own monitor hears the same messages."""

    def __init__(self, line: Line) -> None:
        super().__init__(Instrument())
        self._line = line

    def hear(self, messages: Iterable[RankMessage]) -> None:
        heard = list(messages)
        self._line.send(FromRanks(heard))
        super().hear(heard)


class Fits:
    def __init__(
        self,
        line: Line,
        connect: Callable[[], "ClusterConnection | None"],
        report: Callable[[], None],
    ) -> None:
        """`report` sends the progress up to this moment."""
        self._line, self._connect, self._report = line, connect, report
        self._asking, self._thread = threading.Lock(), threading.local()
        self._order: FitOrder | None = None
        self._began: float | None = None
        self._earlier_s = 0.0
        self._pid: int | None = os.getpid()

    def stop_measuring(self) -> None:
        self._pid = None

    @property
    def seconds(self) -> float:
        began = self._began
        return self._earlier_s + (monotonic() - began if began else 0.0)

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        from pytest_raytrain.ray_compat.train import FITS

        with FITS.instead_of("fit", self._fit):
            yield

    def _fit(self, plain: Any, trainer: Any) -> Any:
        if getattr(self._thread, "is_fitting", False):
            return plain(trainer)
        if self._line.launch.writable:
            _check_checkpoints(trainer)
        # Nobody answers a fork of the script, or a thread that outlives its main code.
        if self._pid != os.getpid() or self._connect() is None:
            return plain(trainer)
        is_repeated = self._line.launch.is_repeated
        with self._asking:
            is_first, is_beside_another = self._order is None, self._began is not None
            if is_first or not (is_repeated or is_beside_another):
                self._ask_for_the_order()
        assert self._order
        if is_repeated and not is_first:
            raise CutShort
        if is_beside_another:  # Only one fit is measured at a time.
            return plain(_with_storage(trainer, self._order))
        result = self._measured(trainer, self._order)
        if is_repeated:
            raise CutShort
        return result

    def _ask_for_the_order(self) -> None:
        self._report()
        self._line.send(FitBegins(users_line()))
        self._order, self._began = self._line.fit_orders.get(), monotonic()

    def _measured(self, trainer: Any, order: FitOrder) -> Any:
        from ray import cloudpickle

        from pytest_raytrain.train.agreements import Agreements
        from pytest_raytrain.train.channel import open_channel
        from pytest_raytrain.train.measuring import check_features, observed_fit
        from pytest_raytrain.train.ranks import RankOrders, measured_rank

        launch, connection = self._line.launch, self._connect()
        check_features()
        count = pickle.loads(launch.count) if launch.count else None
        orders = RankOrders(
            list(trainer.datasets), count, order.limit, reports_progress=not launch.is_repeated
        )
        self._thread.is_fitting = True
        try:
            with (
                self._guarded(_with_storage(trainer, order), connection) as trainer,
                open_channel(Agreements()) as channel,
            ):
                monitor, rank = _Forwarding(self._line), partial(measured_rank, orders)
                result, durations = observed_fit(
                    trainer, channel, monitor, rank, only_watches=not launch.is_repeated
                )
        finally:
            self._thread.is_fitting, self._earlier_s, self._began = False, self.seconds, None
        self._report()
        pickled = cloudpickle.dumps(result) if launch.is_repeated and launch.cluster else None
        self._line.send(FitEnded(durations, pickled))
        return result

    @contextlib.contextmanager
    def _guarded(self, trainer: Any, connection: "ClusterConnection | None") -> Iterator[Any]:
        """A single run is to show the script as it is, so it keeps Ray Train's own settings."""
        from pytest_raytrain.ray_compat.train import leaving_sigint_alone
        from pytest_raytrain.train.guard import admitted, as_rank, guarded_fits
        from pytest_raytrain.train.wrapping import wrapped

        launch = self._line.launch
        if launch.is_repeated:
            with guarded_fits(connection, launch.timeout_s, give_up=None):
                yield trainer
        elif launch.writable:
            with leaving_sigint_alone():
                yield wrapped(admitted(trainer, connection), as_rank)
        else:
            yield wrapped(trainer, as_rank)


def _check_checkpoints(trainer: Any) -> None:
    """A dataset's own checkpoints lie apart from the run's storage if the script says so."""
    from pytest_raytrain.sandbox.guarded_process import check_checkpoints
    from pytest_raytrain.sandbox.places import Writable

    for dataset in trainer.datasets.values():
        if not callable(dataset):
            check_checkpoints(dataset)
    for config in getattr(trainer.data_config, "dataset_checkpoint_configs", {}).values():
        if config.checkpoint_path:
            Writable.from_environment().check(config.checkpoint_path)


def _with_storage(trainer: Any, order: FitOrder) -> Any:
    from pytest_raytrain.train.checkpoints import moved_to

    return moved_to(pickle.loads(order.checkpoints), trainer) if order.checkpoints else trainer
