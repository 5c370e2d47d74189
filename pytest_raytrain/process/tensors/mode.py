"""The dispatch mode through which torch shows us each operation of a thread."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils.flop_counter import flop_registry

from pytest_raytrain.process.clock import monotonic
from pytest_raytrain.process.importing import once_imported
from pytest_raytrain.process.tensors.work import TensorStep
from pytest_raytrain.process.user_code import is_library

_TORCH = f"{Path(torch.__file__).parent}/"
_OPTIMISERS = f"{_TORCH}optim/"
_MODULE_CALL = torch.nn.Module._call_impl.__code__
# These write nothing, though their schemas do not call them views.
_WRITING_NOTHING = ("empty", "new_empty", "_unsafe_view", "_reshape_alias", "lift_fresh")
_SHOWING_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_OF_A_DEVICE = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


class _Operation(NamedTuple):
    name: str
    is_free: bool = False
    is_read: bool = False
    writes_by_index: bool = False
    flops: Any = None


class _Counting(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, step: TensorStep) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.step: TensorStep | None = step

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """For that torch would import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, step = kwargs or {}, self.step
        # Elsewhere torch has already taken an operation such as `linear` apart.
        if step and torch.is_inference_mode_enabled() and _runs_in_parts(func, args, kwargs):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        output = func(*args, **kwargs)
        if step:
            began = monotonic()
            # A tensor subclass may refuse any question, and the user's step is not to fail for it.
            with contextlib.suppress(Exception):
                _count(step, _described(func), args, kwargs, output)
            step.counting_s += monotonic() - began
        return output


@contextlib.contextmanager
def counting(step: TensorStep) -> Iterator[None]:
    """A step need not nest with the user's own modes, so we never take one of those off."""
    _leave_if_innermost()
    if _get_current_dispatch_mode():
        yield
        return
    mode = _Counting(step).__enter__()  # type: ignore[no-untyped-call]
    try:
        with once_imported("torch._dynamo", _hidden_from_dynamo):
            yield
    finally:
        mode.step = None
        _leave_if_innermost()


@functools.cache
def _hidden_from_dynamo() -> contextlib.nullcontext[None]:
    """The compiler would otherwise take our method for a part of the user's compiled code."""
    _Counting.__torch_dispatch__ = torch.compiler.disable(_Counting.__torch_dispatch__)  # type: ignore[method-assign,no-untyped-call]
    return contextlib.nullcontext()


def _leave_if_innermost() -> None:
    if isinstance(mode := _get_current_dispatch_mode(), _Counting):
        mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]


# A DataLoader's worker would otherwise stay slowed through all the timed rounds.
os.register_at_fork(after_in_child=_leave_if_innermost)


def _runs_in_parts(func: Any, args: Any, kwargs: Any) -> bool:
    """Returns whether torch itself would run the kernel that calls other operations."""
    return _is_only_composite(func) and all(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        for tensor in _tensors([*args, *kwargs.values()])
    )


@functools.cache
def _is_only_composite(func: Any) -> bool:
    """This asks for compiled kernels alone, since those in Python compute in other ways."""
    if not isinstance(func, torch._ops.OpOverload) or func.namespace != "aten":
        return False
    name = func.name()  # type: ignore[no-untyped-call]
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return has_kernel(_COMPOSITE) and not any(map(has_kernel, _OF_A_DEVICE))


@functools.cache
def _described(func: Any) -> _Operation:
    if not isinstance(func, torch._ops.OpOverload):
        return _Operation(func.name())
    name = func.overloadpacket.__name__
    # torch has formulas for the GPU's fused attention, and none for the CPU's.
    on_a_gpu = getattr(torch.ops.aten, name.replace("_for_cpu", ""), None)
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return _Operation(
        name=name,
        is_free=is_view or func.namespace == "profiler" or name.startswith(_WRITING_NOTHING),
        is_read=not _SHOWING_DATA.isdisjoint(func.tags),
        writes_by_index=name.endswith("_")
        and any(argument.name in ("index", "indices") for argument in func._schema.arguments),
        flops=flop_registry.get(func.overloadpacket) or flop_registry.get(on_a_gpu),
    )


def _count(step: TensorStep, operation: _Operation, args: Any, kwargs: Any, output: Any) -> None:
    # An operation that returns nothing has changed its first argument.
    written = _tensors(args[:1] if output is None else output)
    if operation.is_free or not (written or operation.is_read):
        return
    if (whereabouts := _whereabouts(sys._getframe(2))) is None:
        return
    owner, line, is_in_optimiser = whereabouts
    work = step.by_place[f"{operation.name} in {owner}", line]
    work.operations += 1
    for tensor in written:
        if operation.writes_by_index:  # It leaves the rest of its target as it was.
            work.bytes += max(map(torch.numel, _tensors(args[1:]))) * tensor.element_size()
        elif tensor.layout == torch.strided:
            work.bytes += tensor.numel() * tensor.element_size()
        if not tensor.is_cpu and not tensor.is_meta:
            step.device = tensor.device.type
    if _waits_for_the_gpu(step, operation, args, written) and not is_in_optimiser:
        work.reads += 1
    if operation.flops:
        work.flops += operation.flops(*args, **kwargs, out_val=output)


def _waits_for_the_gpu(
    step: TensorStep, operation: _Operation, args: Any, written: list[torch.Tensor]
) -> bool:
    """Where there is no GPU, every tensor stands for one that would be on it."""
    given = _tensors(args)
    if step.device != "cpu" and all(tensor.is_cpu for tensor in given):
        return False
    if operation.name == "_to_copy":
        return written[0].is_cpu and not given[0].is_cpu
    if operation.name == "index":  # Only a mask makes the result's size depend on the data.
        return any(index.dtype == torch.bool for index in given[1:])
    return operation.is_read


def _tensors(value: object) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _whereabouts(frame: FrameType | None) -> tuple[str, str | None, bool] | None:
    """Returns the module or function, the user's line, and whether an optimiser is stepping.

    An optimiser reads its step counters, which stay on the CPU. The import of a library has no
    whereabouts, since it is part of whichever test happens to need it first.
    """
    module, owner, is_in_optimiser = "", "", False
    while frame:
        code = frame.f_code
        if code.co_filename.startswith("<frozen importlib"):
            return None
        if not code.co_filename.startswith((_TORCH, __file__)):
            owner = owner or module + code.co_qualname.rpartition("<locals>.")[2]
            if not is_library(code.co_filename):
                return owner, f"{code.co_filename}:{frame.f_lineno}", is_in_optimiser
        elif code is _MODULE_CALL and not (module or owner):
            module = f"{type(frame.f_locals['self']).__name__} of "
        elif code.co_filename.startswith(_OPTIMISERS) and not owner:
            is_in_optimiser = True
        frame = frame.f_back
    # A GPU's backward pass runs in a thread of torch's own.
    return owner or "the backward pass", None, is_in_optimiser
