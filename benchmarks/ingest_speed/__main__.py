"""python -m benchmarks.ingest_speed [PYTEST OPTIONS], such as --raytrain-s3=minio."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.photographs import photographs

COPIES = 128

with tempfile.TemporaryDirectory() as folder:
    for name, data in photographs().items():
        Path(folder, name).mkdir()
        for copy in range(COPIES):
            Path(folder, name, f"{copy}.JPEG").write_bytes(data)
    command = [sys.executable, "-m", "pytest", "-s", "-q", str(Path(__file__).with_name("race.py"))]
    command += [f"--raytrain-images={folder}", *sys.argv[1:]]
    sys.exit(subprocess.run(command, check=False).returncode)
