"""Which tests a source could define on some machine, whatever it defines on this one."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

# With these, code defines names that do not stand in it.
_DYNAMIC = {"globals", "locals", "vars", "setattr", "exec"}


def may_define(file: Path, imported: Iterable[Path], names: Sequence[str]) -> bool:
    """`names` are a test's classes and its function, and `imported` what its file imports."""
    found: set[str] = set()
    trees = {path: _tree(path) for path in {file, *imported}}
    for tree in trees.values():
        words = set(_words(tree))
        calls = {ast.unparse(call.func) for call in _calls(tree)}
        is_dynamic = "__dict__" in words or not _DYNAMIC.isdisjoint(calls)
        if is_dynamic and any(word.lower().startswith("test") for word in words):
            return True
        found |= words
    tree = trees[file]
    classes = [
        node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == names[0]
    ]
    # A class that is named nowhere else, and inherits nothing, has only what stands in it.
    is_sole = list(_words(tree)).count(names[0]) == len(classes) == 1
    if is_sole and not (classes[0].bases or classes[0].decorator_list or classes[0].keywords):
        found = set(_words(classes[0]))
    return found.issuperset(names)


def may_name_a_test(file: Path, name: str) -> bool:
    """Whether the file has this text, or may give a throughput marker a name that it computes."""
    tree = _tree(file)
    words = set(_words(tree))
    given = [
        word.value for call in _calls(tree) for word in call.keywords if word.arg in ("name", None)
    ]
    is_computed = not all(isinstance(value, ast.Constant) for value in given)
    return name in words or (is_computed and not words.isdisjoint(["throughput", "benchmark"]))


def spelt_out_parameters(file: Path, function: str) -> set[str]:
    """Those that its decorators give as literals. There are none if any may come from elsewhere."""
    tree = _tree(file)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    decorators = [decorator for node in functions for decorator in node.decorator_list]
    marks = [call for call in _calls(tree) if ast.unparse(call.func).endswith("parametrize")]
    own = [node for node in functions if node.name == function]
    if len(own) != 1 or not all(mark in decorators for mark in marks):
        return set()
    found: set[str] = set()
    for mark in (mark for mark in marks if mark in own[0].decorator_list):
        if not (mark.args and _is_literal(mark)):
            return set()
        names = ast.literal_eval(mark.args[0])
        found.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    return found


def _is_literal(node: ast.AST) -> bool:
    """It names nothing but pytest, as in `pytest.param(1, id="one")`."""
    return all(part.id == "pytest" for part in ast.walk(node) if isinstance(part, ast.Name))


def _calls(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _tree(file: Path) -> ast.AST:
    """A file that this Python cannot parse may define anything, and stands as one that does."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes() if file.suffix == ".py" and file.exists() else "")
    except (SyntaxError, ValueError):
        return ast.parse("exec('test'), pytest.mark.throughput(name=name)")


def _words(tree: ast.AST) -> Iterator[str]:
    """Every name and every string in it."""
    for node in ast.walk(tree):
        for _, value in ast.iter_fields(node):
            if isinstance(value, str):
                yield value
