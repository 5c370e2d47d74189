"""Under `ray job submit --working-dir`, the files that we write lie in a copy which Ray removes."""

import io
import tarfile
from pathlib import Path

from pytest_raytrain.cluster import submitted
from pytest_raytrain.plugin.options import Settings


def keep_outputs(settings: Settings) -> str | None:
    """Puts the files into one archive that outlasts the job, and says in a line where that is."""
    written = list(settings.reports)
    if settings.save or settings.extend:
        written.append(settings.baselines)
    copies = {path: submitted.temporary_copy(path) for path in written if path.exists()}
    lost = {path.resolve(): copy for path, copy in copies.items() if copy}
    if not lost or (job := submitted.job_name()) is None:
        return None
    names = {path: str(path.relative_to(copy)) for path, copy in lost.items()}
    name = f"raytrain-{job.replace('/', '-')}.tar.gz"
    where = _store(name, _packed(names), settings, next(iter(lost.values())))
    files = ", ".join(names.values())
    return f"Ray removes this job's working directory, so an archive of {files} is {where}"


def _packed(names: dict[Path, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, name in names.items():
            archive.add(path, name)
    return packed.getvalue()


def _store(name: str, content: bytes, settings: Settings, working_copy: Path) -> str:
    """Stores the archive, and returns where it is, in words."""
    if settings.storage and settings.storage.startswith("s3://"):
        from pytest_raytrain.storage import external

        return f"at {external.put(settings.s3, settings.storage, name, content)}"
    folder = Path(settings.storage or submitted.log_folder(working_copy))
    if submitted.temporary_copy(folder / name):
        folder = submitted.log_folder(working_copy)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    if str(folder) == settings.storage:
        return f"at {folder / name}"
    return (
        f"among this node's logs, at {folder / name}. Download it from the dashboard, "
        "or pass --raytrain-storage to have it in a place that outlasts the cluster."
    )
