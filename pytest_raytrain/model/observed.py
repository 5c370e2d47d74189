"""All that measuring a test gives, before anything is judged."""

from pydantic import JsonValue

from pytest_raytrain.model.executions import Execution, ScriptRun
from pytest_raytrain.model.measurement import Measurement, Model
from pytest_raytrain.model.profile import Profile


class Observed(Model):
    measurement: Measurement | None = None
    profile: Profile | None = None
    fits: list[dict[str, JsonValue]] = []
    recoveries: list[dict[str, JsonValue]] = []
    executions: list[Execution] = []
    """These are the datasets of the last round, or of the whole stream, fit or script."""
    script: ScriptRun | None = None
    """Only `raytrain run` without a comparison has this."""
