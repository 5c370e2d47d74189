"""What the user's loop around a pass says of it, where the batches alone cannot."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from pytest_raytrain.process.statements import statements_around, user_frames

_LOOPS = (ast.For, ast.While)
_COLLECTING = {"append", "extend", "list", "concat", "concatenate", "concat_tables", "from_batches"}
# Calls that are no training, whatever they are given.
_REPORTING = {"print", "report", "log", "info", "debug", "warning", "len", "close", "join"}


def only_loads() -> bool:
    """Whether the pass that is being drawn collects its batches, once, for a later call."""
    around = [statements for _, statements in _consuming_code()]
    loops = [node for statements in around for node in statements if isinstance(node, _LOOPS)]
    if not around or len(loops) > 1 or not _collects(loops[0] if loops else around[0][-1]):
        return False
    return any(_works(later) for statements in around for later in _following(statements))


def epochs_passed() -> Callable[[], int]:
    """Asked later, this says how far a numbered loop around the pass's own has gone on since.

    It is for batches that come through a generator of the user's, whose later passes are unseen.
    """
    loops = [
        (frame, statements[0], node)
        for frame, statements in _consuming_code()
        for node in reversed(statements)
        if isinstance(node, ast.For)
    ]
    frames = user_frames(sys._getframe())
    if len(loops) < 2 or not any(map(_is_a_generator, frames)):
        return lambda: 0
    frame, scope, loop = loops[1]
    # Later epochs may then have their batches from a cache.
    around = statements_around(frame)
    if any(isinstance(node, ast.If) and node.lineno > loop.lineno for node in around):
        return lambda: 0
    name = ast.unparse(loop.target)
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name)
    then = frame.f_locals.get(name)
    if sum(isinstance(node.ctx, ast.Store) for node in names) > 1 or type(then) is not int:
        return lambda: 0
    return lambda: abs(frame.f_locals.get(name, then) - then)


def _consuming_code() -> list[tuple[FrameType, list[ast.AST]]]:
    """From the innermost function outwards, without the generators that only pass batches on."""
    return [
        (frame, statements)
        for frame in user_frames(sys._getframe())
        if not _is_a_generator(frame) and (statements := statements_around(frame))
    ]


def _is_a_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def _collects(statement: ast.AST) -> bool:
    for node in ast.walk(statement):
        is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        is_whole = isinstance(node, ast.ListComp) and not isinstance(statement, _LOOPS)
        if is_stored or is_whole or (isinstance(node, ast.Call) and _name(node) in _COLLECTING):
            return True
    return False


def _following(statements: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of the function that come after the present one, and after its loop."""
    scope, *inner = statements
    present = next((node for node in inner if isinstance(node, _LOOPS)), inner[-1])
    end = getattr(present, "end_lineno", 0)
    return (
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Expr | ast.Assign | ast.Return) and node.lineno > end
    )


def _works(statement: ast.stmt) -> bool:
    call = getattr(statement, "value", None)
    return isinstance(call, ast.Call) and _name(call) not in _REPORTING


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]
