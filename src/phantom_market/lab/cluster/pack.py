"""Prints a job's results as one line of text, a base64-encoded zip archive, so they can be fetched.

It runs on the cluster's head node without the rest of the package, so it uses only the standard library.
"""

from __future__ import annotations

import base64
import io
import json
import zipfile
from pathlib import Path


def results_folder(submission_id: str) -> Path:
    """Where a job writes, on the head. Ray removes a job's working folder when the job ends."""
    return Path.home() / "phantom-jobs" / submission_id


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            # A finished run's .pkl holds all that its numbered checkpoints do, and datasets can be made again.
            is_spare = parts[0] == "datasets" or (
                path.name.startswith("step_") and (folder / f"{path.parent.name}.pkl").exists()
            )
            if path.is_file() and not is_spare and not any(part.startswith(".") for part in parts):
                archive.writestr("/".join(parts), path.read_bytes())
    return buffer.getvalue()


if __name__ == "__main__":
    job = json.loads(Path("job.json").read_text())
    print(f"\nARCHIVE {base64.b64encode(pack(results_folder(job['submission_id']))).decode()} END")
