"""What a runner tells a step of its job."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Job:
    event_name: str
    event: dict[str, Any]
    name: str
    reports: Path
    """This folder becomes the artifact."""
    history: str
    """The job's result joins this branch. The name is empty unless the event is a push."""

    @classmethod
    def from_environment(cls) -> Self:
        event_name, name = os.environ["GITHUB_EVENT_NAME"], os.environ["NAME"]
        return cls(
            event_name=event_name,
            event=json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()),
            name=name,
            reports=Path(os.environ["RUNNER_TEMP"], "raytrain", name),
            history=os.environ["HISTORY"] if event_name == "push" else "",
        )

    @property
    def result(self) -> Path:
        return self.reports / "throughput.json"
