"""Options and ini keys, read once into `Settings`."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytest

from pytest_raytrain.model.accepting import Acceptance
from pytest_raytrain.plugin import option_values as values

T = TypeVar("T")

KINDS = ("cpu", "gpu", "mock-gpu", "a100")
# Each scale has its own default for --raytrain-timeout.
_TIMEOUTS_S = {"small": 600.0, "standard": 3600.0, "full": 7200.0}
SCALES = tuple(_TIMEOUTS_S)
_WHEN = ("auto", "always", "never")
_REPLAYS = ("auto", "trusted", "always", "never")

_NEEDING_INPUTS = ("baselines", "against", "json")

_VALUES = {
    "cluster": ("KIND", "cpu (default), gpu, mock-gpu or a100. Short: --gpu, --mock-gpu."),
    "address": ("ADDRESS", "Use the Ray cluster at HOST:PORT, or auto, and leave it running."),
    "workers": ("HOW", "How a measured test's workers start: forked (default) or fresh."),
    "scale": ("SCALE", "Size of the suites: small (default), standard or full."),
    "s3": ("STORE", "moto (default), minio, aws, or the URL of an S3 endpoint."),
    "storage": ("URI", "Where we may write: s3://bucket/prefix, or a folder on a shared disk."),
    "images": ("PLACE", "Your own images: a folder or an s3:// prefix."),
    "baselines": ("DIR", "Where baselines are kept. Default: baselines under the rootdir."),
    "machine": ("NAME", "Name the machine class by hand."),
    "tolerance": ("FRACTION", "The slowdown that is accepted, as 0.1 (default) or 10%%."),
    "fail-on": ("LIST", "Verdicts that fail a test besides regressed. Default: changed."),
    "timeout": ("SECONDS", "Deadline for one round or one fit. Default: 600, or more by scale."),
    "budget": ("SECONDS", "The time for all side-by-side comparisons of the run."),
    "against": ("REF", "Compare with this git ref, here and now, in place of stored baselines."),
    "against-python": ("PATH", "Compare with the environment of this Python."),
    "replay": ("WHEN", "Run a baseline's code too: auto (default), trusted, always or never."),
    "profile": ("WHEN", "Profile a test: auto (default; if it regressed), always or never."),
    "json": ("PATH", "Write the results to this file."),
    "markdown": ("PATH", "Write a report for a pull request or a job's summary."),
    "html": ("PATH", "Write a report with charts, as one page."),
}


class Settings(NamedTuple):
    cluster: str
    address: str | None
    workers: str
    scale: str
    overrides: dict[str, str]
    s3: str
    storage: str | None
    images: str | None
    root: Path
    """Tests are named relative to this folder."""
    code: Path
    """The modules under this folder are sent to an attached cluster."""
    baselines: Path
    save: bool
    extend: bool
    affected: bool
    counts: bool
    """Under --raytrain-counts the work is run once, and nothing is timed."""
    explain: bool
    rank: bool
    script: str | None
    """This JSON says what `raytrain run` is to measure."""
    machine: str | None
    tolerance: float
    fail_on: frozenset[str]
    timeout_s: float
    budget_s: float | None
    against: str | None
    against_python: Path | None
    replay: str
    unrelated: tuple[str, ...]
    prepare: str | None
    profile: str
    json: Path | None
    markdown: Path | None
    html: Path | None
    release: Path | None
    """Ray's release tests want their figures in this file."""
    kill_nodes: bool
    accept: tuple[Acceptance, ...]
    disabled: bool
    """Under --benchmark-disable the work is run once, and nothing is judged."""
    is_side: bool
    """This is true if a comparison started this run, and is to judge it."""

    @property
    def reports(self) -> list[Path]:
        return [path for path in (self.json, self.markdown, self.html, self.release) if path]


SETTINGS = pytest.StashKey[Settings]()


def register(parser: pytest.Parser) -> None:
    group = parser.getgroup("raytrain", "Ray performance tests")
    for name, (metavar, text) in _VALUES.items():
        group.addoption(f"--raytrain-{name}", metavar=metavar, help=text)
        # From pytest 9.2, a key in a TOML file can be a number or a string.
        numeric = name in ("tolerance", "timeout", "budget") and pytest.version_tuple[:2] >= (9, 2)
        kind: Any = str | float if numeric else None
        parser.addini(_key(name), f"Default for --raytrain-{name}.", type=kind, default=None)
    group.addoption(
        "--raytrain-set",
        action="append",
        metavar="KEY=VALUE",
        help="Override a setting or an axis of a suite; commas give an axis several values.",
    )
    parser.addini("raytrain_set", "Defaults for --raytrain-set, one a line.", type="linelist")
    group.addoption("--raytrain-save", action="store_true", help="Make this run the baseline.")
    group.addoption("--raytrain-extend", action="store_true", help="Add this run to the baseline.")
    text = "Globs of tracked files that affect no test unless it opens them."
    parser.addini("raytrain_unrelated", text, type="args")
    text = "A shell command that is run in the other side's copy before its tests."
    parser.addini("raytrain_prepare", text, default=None)
    text = "Skip the tests whose files and pins are those of their baseline."
    group.addoption("--raytrain-affected", action="store_true", help=text)
    text = "Run each test's work once, time nothing, and judge its counts, rows and checks."
    group.addoption("--raytrain-counts", action="store_true", help=text)
    text = "Say what limits each test's rate, and what would raise it."
    group.addoption("--raytrain-explain", action="store_true", help=text)
    text = "Measure the cases of each parametrised test in turn, and list them best first."
    group.addoption("--raytrain-rank", action="store_true", help=text)
    text = "Let train_faults kill nodes of the cluster at --raytrain-address."
    group.addoption("--raytrain-kill-nodes", action="store_true", help=text)
    parser.addini("raytrain_kill_nodes", text, type="bool", default=False)
    # It has no ini key, where it would outlast the change that it is for.
    text = "Let the tests whose name holds PATTERN be that much slower, or do other work."
    group.addoption("--raytrain-accept", action="append", metavar="PATTERN=30%", help=text)
    group.addoption("--raytrain-list-stale", help=argparse.SUPPRESS)
    group.addoption("--raytrain-script", help=argparse.SUPPRESS)
    group.addoption("--raytrain-side", help=argparse.SUPPRESS)


def may_need_inputs(config: pytest.Config) -> bool:
    """Returns whether this run may store or compare inputs. No conftest has been loaded yet."""
    args = config.known_args_namespace
    if args.raytrain_side is not None:
        return False
    if args.raytrain_save or args.raytrain_extend:
        return True
    if any(getattr(args, _key(name)) or _ini(config, _key(name)) for name in _NEEDING_INPUTS):
        return True
    # Without an ini file, the baselines lie at the top of the checkout.
    roots = [config.rootpath, *(() if config.inipath else config.rootpath.parents)]
    return any((root / "baselines").is_dir() for root in roots)


def translate_short_forms(parser: pytest.Parser, args: list[str]) -> None:
    """Defining --gpu ourselves would abort pytest in a repo whose conftest defines it too."""
    for flag in ("--gpu", "--mock-gpu"):
        if flag in args and flag in parser.parse_known_and_unknown_args(args)[1]:
            args[:] = [f"--raytrain-cluster={flag[2:]}" if arg == flag else arg for arg in args]


def _key(name: str) -> str:
    return "raytrain_" + name.replace("-", "_")


def read(config: pytest.Config) -> Settings:
    def look_up(name: str) -> tuple[str | None, str, Path]:
        """Returns the text, its source, and the folder that a path in it is relative to."""
        if (text := config.getoption(_key(name))) is not None:
            return text, f"--raytrain-{name}", config.invocation_params.dir
        folder = config.inipath.parent if config.inipath else config.invocation_params.dir
        text = _ini(config, _key(name))
        if name.startswith("against") and not text:
            text = None  # `-o raytrain_against=` switches off what the ini file asks for.
        return text, _key(name), folder

    def get(name: str, parse: Callable[[str], T], default: T) -> T:
        text, source, _ = look_up(name)
        try:
            return default if text is None else parse(text.strip())
        except ValueError as error:
            raise pytest.UsageError(f"{source}={text}: {error}.") from None

    def path(name: str) -> Callable[[str], Path]:
        return lambda text: look_up(name)[2] / Path(values.filled(text)).expanduser()

    def place(name: str) -> Callable[[str], str]:
        return lambda text: values.s3_uri(text) if "://" in text else str(path(name)(text))

    root, release = _project_root(config), os.environ.get("TEST_OUTPUT_JSON")
    scale = get("scale", values.one_of(SCALES), "small")
    explain = config.getoption("raytrain_explain")
    unrelated = _typed_ini(config, "raytrain_unrelated", expected="a list of globs")
    kill_nodes = _typed_ini(config, "raytrain_kill_nodes", expected="true or false")
    settings = Settings(
        cluster=get("cluster", values.one_of(KINDS), "cpu"),
        address=get("address", values.address, None),
        workers=get("workers", values.one_of(("forked", "fresh")), "forked"),
        scale=scale,
        overrides=_overrides(config),
        s3=get("s3", values.store, "moto"),
        storage=get("storage", place("storage"), None),
        images=get("images", place("images"), None),
        root=root,
        code=root,
        baselines=get("baselines", path("baselines"), root / "baselines"),
        save=config.getoption("raytrain_save"),
        extend=config.getoption("raytrain_extend"),
        affected=config.getoption("raytrain_affected"),
        counts=config.getoption("raytrain_counts"),
        explain=explain,
        rank=config.getoption("raytrain_rank"),
        script=config.getoption("raytrain_script"),
        machine=get("machine", values.filled, None),
        tolerance=get("tolerance", values.tolerance, 0.1),
        fail_on=get("fail-on", values.verdicts, frozenset({"changed"})),
        timeout_s=get("timeout", values.seconds, _TIMEOUTS_S[scale]),
        budget_s=get("budget", values.seconds, None),
        against=get("against", values.filled, None),
        against_python=get("against-python", path("against-python"), None),
        replay=get("replay", values.one_of(_REPLAYS), "auto"),
        unrelated=tuple(filter(None, (str(glob).removesuffix(",") for glob in unrelated))),
        prepare=(_ini(config, "raytrain_prepare") or "").strip() or None,
        profile=get("profile", values.one_of(_WHEN), "always" if explain else "auto"),
        json=get("json", path("json"), None),
        markdown=get("markdown", path("markdown"), None),
        html=get("html", path("html"), None),
        release=config.invocation_params.dir / release if release else None,
        kill_nodes=config.getoption("raytrain_kill_nodes") or bool(kill_nodes),
        accept=tuple(map(_acceptance, config.getoption("raytrain_accept") or ())),
        disabled=config.getoption("benchmark_disable", False)
        and not config.getoption("benchmark_enable", False),
        is_side=config.getoption("raytrain_side") is not None,
    )
    _check_together(config, settings, asked_to_fail=look_up("fail-on")[0] is not None)
    return settings


def _ini(config: pytest.Config, key: str) -> str | None:
    try:
        value: Any = config.getini(key)
    except TypeError as error:
        raise pytest.UsageError(f"{error}. Put the value in quotes.") from None
    if isinstance(value, list):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _typed_ini(config: pytest.Config, key: str, *, expected: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{key}: expected {expected} ({error}).") from None


def _project_root(config: pytest.Config) -> Path:
    """Without an ini file pytest's rootdir follows the working directory; a checkout does not."""
    if config.inipath is None and not config.getoption("rootdir"):
        for folder in (config.rootpath, *config.rootpath.parents):
            if (folder / ".git").exists():
                return folder
    return config.rootpath


def _check_together(config: pytest.Config, settings: Settings, *, asked_to_fail: bool) -> None:
    writes = settings.save or settings.extend
    if len({os.path.realpath(path) for path in settings.reports}) < len(settings.reports):
        raise pytest.UsageError(
            "Two of --raytrain-json, --raytrain-markdown, --raytrain-html and TEST_OUTPUT_JSON "
            "name the same file."
        )
    if settings.save and settings.extend:
        raise pytest.UsageError("Choose one of --raytrain-save and --raytrain-extend.")
    if settings.disabled and (writes or asked_to_fail):
        raise pytest.UsageError(
            "--benchmark-disable measures nothing, so it cannot go with --raytrain-save, "
            "--raytrain-extend or --raytrain-fail-on. --benchmark-enable overrides it."
        )
    if (settings.against or settings.against_python) and (writes or settings.disabled):
        raise pytest.UsageError(
            "--raytrain-against and --raytrain-against-python measure both sides and store nothing,"
            " so they cannot go with --raytrain-save, --raytrain-extend or --benchmark-disable."
        )
    if settings.disabled and (settings.explain or settings.rank):
        raise pytest.UsageError(
            "--benchmark-disable measures nothing, so there would be nothing to explain or to rank."
        )
    needs_times = settings.extend or settings.explain or settings.rank or settings.disabled
    if settings.counts and (needs_times or settings.script):
        raise pytest.UsageError(
            "--raytrain-counts runs the work once and times nothing, so it cannot go with "
            "--raytrain-extend, --raytrain-explain, --raytrain-rank, --benchmark-disable or "
            "`raytrain run`."
        )
    if settings.script and writes:
        raise pytest.UsageError(
            "`raytrain run` keeps no baselines. For one, call throughput.script in a test."
        )
    skips = config.getoption("benchmark_skip", False) and not config.getoption("benchmark_only")
    if skips and writes:
        raise pytest.UsageError(
            "--benchmark-skip runs no measured test, so there would be nothing to save."
        )
    for name, place in [("storage", settings.storage), ("images", settings.images)]:
        if place and place.startswith("s3://") and settings.s3 in values.EMBEDDED:
            raise pytest.UsageError(
                f"--raytrain-{name} names a place in a store of yours. "
                "Say which store with --raytrain-s3=aws or --raytrain-s3=URL."
            )


def _overrides(config: pytest.Config) -> dict[str, str]:
    overrides = {}
    for pair in [*config.getini("raytrain_set"), *(config.getoption("raytrain_set") or ())]:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise pytest.UsageError(f"--raytrain-set {pair}: expected KEY=VALUE.")
        overrides[key.replace("-", "_")] = value
    return overrides


def _acceptance(text: str) -> Acceptance:
    try:
        return Acceptance.from_option(text)
    except ValueError as error:
        raise pytest.UsageError(f"--raytrain-accept {text}: {error}.") from None
