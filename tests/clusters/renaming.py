"""Makes our code ask for one of Ray's names in vain, which is what a rename in Ray would do.

The names are found in our source, so that a new one cannot go untested.
"""

import ast
import contextlib
import functools
import gc
import logging
import pkgutil
import sys
import threading
import types
from importlib import import_module
from pathlib import Path

from pytest_raytrain import RaytrainError, ray_compat
from pytest_raytrain.ray_compat.feature import Feature

FOLDER = Path(ray_compat.__file__).parent
# These hold no name of Ray's, or run before there is a Ray to ask.
_LEFT_OUT = ("forks", "data_loaders", "feature")
MODULES = [
    import_module(module.name)
    for module in pkgutil.walk_packages([str(FOLDER)], f"{ray_compat.__name__}.")
    if not any(part in module.name for part in (*_LEFT_OUT, "posting_worker"))
]
FEATURES = {
    name: value
    for module in MODULES
    for name, value in vars(module).items()
    if isinstance(value, Feature)
}
_OUR_RECORDS = ("model/executions.py", "model/stage_seconds.py")
_OF_PYTHON = (str, bytes, dict, list, set, type, Path, contextlib.ExitStack, logging.LogRecord)


# These are Python's, torch's, Arrow's, protobuf's or our own, or belong to Ray's public API.
_NOT_PRIVATE = """
    suppress co_filename f_code gi_code popleft monotonic resolve_name is_alive sum
    Event current_stream elapsed_time query record base_fs base_path type_name
    DESCRIPTOR FromString HasField Name fields_by_name raytrain_patches raytrain_timings
    get_runtime_context get_task_id remote write_datasink on_write_failed get_config set_config
    to_pylist context checkpoint_config checkpoint_path num_rows NO_UPLOAD SYNC
    size_bytes get_ident dumps begin by_place
"""


@functools.cache
def _our_own_names():
    found = {*_NOT_PRIVATE.split(), *(name for kind in _OF_PYTHON for name in dir(kind))}
    for file in [*FOLDER.rglob("*.py"), *(FOLDER.parent / file for file in _OUR_RECORDS)]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef):
                found.add(node.name)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                found.add(node.attr)
    return found


def _root(node):
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", None)


def attributes_of_ray(module):
    """Those that the module reads from objects, and that neither we nor Python define."""
    found = set()
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "if_told":
            found.update(name.value for name in node.args[1:2] if isinstance(name, ast.Constant))
        elif isinstance(node, ast.Attribute):
            owner = vars(module).get(_root(node))
            is_alias = isinstance(owner, Feature) and isinstance(node.value, ast.Name)
            is_imported = owner is not None and not isinstance(owner, Feature)
            if not (is_alias or is_imported or node.attr in _our_own_names()):
                found.add(node.attr)
    return found


@functools.cache
def _functions_in(file):
    functions = (thing for thing in gc.get_objects() if type(thing) is types.FunctionType)
    return [function for function in functions if function.__code__.co_filename == file]


def _renamed(code, name):
    def changed(thing):
        if isinstance(thing, types.CodeType):
            return _renamed(thing, name)
        return f"{name}_renamed" if isinstance(thing, str) and thing == name else thing

    return code.replace(
        co_names=tuple(map(changed, code.co_names)), co_consts=tuple(map(changed, code.co_consts))
    )


@contextlib.contextmanager
def attribute_renamed(module, name):
    plain = {function: function.__code__ for function in _functions_in(module.__file__)}
    for function, code in plain.items():
        function.__code__ = _renamed(code, name)
    try:
        yield
    finally:
        for function, code in plain.items():
            function.__code__ = code


@contextlib.contextmanager
def name_renamed(feature, alias):
    plain = feature.names[alias]
    feature.names[alias] = f"{plain}_renamed"
    try:
        yield
    finally:
        feature.names[alias] = plain


def _forget_losses():
    for feature in FEATURES.values():
        feature._warned = False
        vars(feature).pop("available", None)


@contextlib.contextmanager
def hearing_warnings():
    """They are kept from the log, where they would count as real ones."""
    log, heard = logging.getLogger(Feature.__module__), []

    def hear(record):
        if record.levelno == logging.WARNING:
            heard.append(record.getMessage())
        return False

    _forget_losses()
    log.addFilter(hear)
    try:
        yield heard
    finally:
        log.removeFilter(hear)
        _forget_losses()


def names_used_by(work):
    """Returns its figures, and each file of ours with the names in the functions that it calls."""
    used = set()

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(str(FOLDER)):
            names = [*code.co_names, *(text for text in code.co_consts if isinstance(text, str))]
            used.update((code.co_filename, name) for name in names)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        return work(), used
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def faults_after(renaming, works):
    """`works` has each piece of work with its true figures. One of them must give a warning."""
    for work, true in works:
        with hearing_warnings() as warnings, renaming():
            try:
                found = work()
            except RaytrainError:  # The figure is refused, and the user's code has not failed.
                found = {}
            except Exception as error:
                return f"{work.__name__} raised {error!r}"
        if wrong := {
            name: value for name, value in found.items() if value not in (None, true[name])
        }:
            return f"{work.__name__} gave {wrong}"
        if warnings:
            return None
    return f"no warning from {[work.__name__ for work, _ in works]}"


def faults_of(modules, works, passed_over=()):
    """Renames each name and attribute that those modules use, and returns what went wrong."""
    with hearing_warnings() as warnings:
        known = [(work, *names_used_by(work)) for work in works]
    assert warnings == []
    faults = {}
    for module in modules:
        file = module.__file__
        for name in sorted(attributes_of_ray(module) - set(passed_over)):
            using = [(work, true) for work, true, used in known if (file, name) in used]
            renaming = functools.partial(attribute_renamed, module, name)
            faults[f"{Path(file).stem}: {name}"] = faults_after(renaming, using)
        for label, feature in FEATURES.items():
            if label in passed_over or f"\n{label} = Feature(" not in Path(file).read_text():
                continue
            using = [(work, true) for work, true, used in known if any(n == label for _, n in used)]
            # All of a feature's names are looked up together, and so have the same effect.
            for alias in list(feature.names)[:1]:
                renaming = functools.partial(name_renamed, feature, alias)
                faults[label] = faults_after(renaming, using or [pair[:2] for pair in known])
    assert len(faults) > len(modules)
    found = [f"{name}: {fault}" for name, fault in faults.items() if fault]
    print(*found, sep="\n")
    return found
