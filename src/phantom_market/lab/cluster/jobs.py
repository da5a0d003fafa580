"""Manages Ray jobs from the user's machine: it submits, watches and stops them, and fetches results."""

from __future__ import annotations

import base64
import contextlib
import importlib.metadata
import io
import json
import logging
import os
import re
import shutil
import tempfile
import time
import urllib.parse
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.console import say
from phantom_market.common.errors import InputError, RunFailed, require
from phantom_market.common.reading import read_json
from phantom_market.common.writes import write_bytes, write_json
from phantom_market.lab.execution.ray_connection import ANSWER_SECONDS, bad_token, import_ray, is_loopback

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_FETCH_SECONDS = 600
# Shorter values, such as 1 or cpu, are no secrets, and hiding them would garble a log.
_SHORTEST_SECRET = 6


def submission_id_rule(name: str, raw: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", str(raw)):
        raise InputError(f"{name} is {raw!r}, but an id has only letters, digits, _, - and dots. Use one like study-1.")
    return str(raw)


def pinned_requirements(extras: Iterable[str]) -> list[str]:
    """Our dependencies, and those of `extras`, at the versions installed here, so that nodes give the same numbers."""
    from packaging.requirements import Requirement

    found = []
    for line in importlib.metadata.requires("phantom-market") or []:
        requirement = Requirement(line)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            name = requirement.name + (f"[{','.join(requirement.extras)}]" if requirement.extras else "")
            try:
                found.append(f"{name}=={importlib.metadata.version(requirement.name)}")
            except importlib.metadata.PackageNotFoundError:
                found.append(f"{name}{requirement.specifier}")
    return found


def _hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def _reason(message: str) -> str:
    """Ray's first line, since the rest repeats the job's log; and for a failed install, what pip or Ray says of it."""
    first, *rest = message.splitlines() or [""]
    if "runtime_env setup failed" not in first:
        return first.partition(", last available logs")[0]
    lines = [line.strip() for line in rest if line.strip()]
    causes = [line for line in lines if re.search(r"(?i)^error\b|timeout of|no space left", line)] or lines[-1:]
    advice = "If the nodes have the dependencies already, add --no_install."
    return "\n  ".join([first, *list(dict.fromkeys(causes))[-8:], advice])


class Jobs:
    """A client for the jobs of the Ray cluster whose dashboard is at `address`.

    The default address is `RAY_API_SERVER_ADDRESS` if that is set, and otherwise this machine's dashboard.
    """

    def __init__(self, address: str | None = None) -> None:
        address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        self._ray = import_ray(is_loopback(self.address))
        requests = require("requests", "ray")
        try:  # Ray's client has no time limit of its own.
            if urllib.parse.urlsplit(self.address).scheme not in ("http", "https"):
                raise ValueError("it is not http")
            answer = requests.get(f"{self.address}/api/version", timeout=ANSWER_SECONDS)
            if answer.status_code not in (401, 403) and "ray_version" not in answer.json():
                raise ValueError("something else answers")
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                f"No Ray dashboard answers at {self.address} ({type(error).__name__}). Give --address as "
                "http://HEAD:8265, and check that `ray start --head` has run there."
            ) from error
        from ray.job_submission import JobSubmissionClient

        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging", "ray._common"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray would let these variables overrule the address that it is given.
        with _without("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), self._asking():
            self._client = JobSubmissionClient(self.address)

    def exists(self, submission_id: str) -> bool:
        with self._asking():
            return any(job.submission_id == submission_id for job in self._client.list_jobs())

    def start(self, submission_id: str | None, entrypoint: str, runtime_env: Mapping[str, Any], **metadata: str) -> str:
        secrets = runtime_env.get("env_vars", {}).values()
        with self._asking(secrets):
            return str(
                self._client.submit_job(
                    entrypoint=entrypoint, submission_id=submission_id, runtime_env=dict(runtime_env), metadata=metadata
                )
            )

    def status(self, submission_id: str) -> dict[str, Any]:
        """Returns a dict of the job's `submission_id`, `status`, `exit_status` and `message`.

        `status` is pending, running, succeeded, failed or stopped. `exit_status` is None until the job has one.
        """
        info = self._info(submission_id)
        message = _hide(_reason(info.message or ""), self._secrets(info))
        status = info.status.value.lower()
        return {
            "submission_id": submission_id,
            "status": status,
            "exit_status": info.driver_exit_code,
            "message": message,
        }

    def logs(self, submission_id: str) -> str:
        secrets = self._secrets(self._info(submission_id))
        with self._asking():
            return _hide(self._client.get_job_logs(submission_id), secrets)

    def wait(self, submission_id: str, stream: bool = True, seconds: float = float("inf")) -> dict[str, Any]:
        """Returns the status once the job has ended, printing its log as it comes if `stream`."""
        printed, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            status = self.status(submission_id)
            has_ended = status["status"] not in ("pending", "running")
            if stream:
                log = self.logs(submission_id)
                lines = log.splitlines() if has_ended else log.split("\n")[:-1]
                for line in lines[printed:]:
                    say(line)
                printed = max(printed, len(lines))
            if has_ended:
                return status
            time.sleep(0.5)
        raise RunFailed(f"The job {submission_id} has not ended after {seconds:g} seconds. See the Ray dashboard.")

    def stop(self, submission_id: str) -> dict[str, Any]:
        """Stops the job and returns its status. What it has written stays on the cluster, and can be fetched."""
        self._info(submission_id)
        with self._asking():
            self._client.stop_job(submission_id)
        return self.wait(submission_id, stream=False, seconds=120)

    def fetch(self, submission_id: str, out: str | None = None, overwrite: bool = False) -> list[Path]:
        """Copies the job's results so far into `out`, by default the job's own `--out`, and returns their paths."""
        folder = Path(out or self._info(submission_id).metadata.get("out") or Path("runs", submission_id))
        archive = self._pack(submission_id)
        # An earlier fetch of this job may be replaced by a later one, but nothing else may.
        receipt = folder / f".fetched-{submission_id}.json"
        fetched = read_json(receipt, "receipt") if receipt.exists() else []
        contents = {name: archive.read(name) for name in archive.namelist()}
        for name, data in contents.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise RunFailed(f"The job's results name {name!r}, which lies outside {folder}. Nothing was written.")
            if path.exists() and name not in fetched and not overwrite and path.read_bytes() != data:
                raise InputError(
                    f"{path} exists, and is not replaced unasked. Run: phantom job fetch {submission_id} "
                    f"--address {self.address} --out ANOTHER_FOLDER (or --overwrite)."
                )
        if contents:
            write_json(receipt, sorted({*fetched, *contents}))
        for name, data in contents.items():
            write_bytes(folder / name, data)
        return [folder / name for name in contents]

    def _pack(self, submission_id: str) -> zipfile.ZipFile:
        """The Jobs API carries no files back, so a second, tiny job prints them."""
        self._info(submission_id)
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(Path(__file__).with_name("pack.py"), folder)
            Path(folder, "job.json").write_text(json.dumps({"submission_id": submission_id}))
            packer = self.start(None, "python pack.py", {"working_dir": folder}, fetches=submission_id)
        self.wait(packer, stream=False, seconds=_FETCH_SECONDS)
        log = self.logs(packer)
        with self._asking():
            self._client.delete_job(packer)
        if not (found := re.search(r"^ARCHIVE (\S+) END$", log, re.MULTILINE)):
            raise RunFailed(f"The results of {submission_id} could not be packed: {log[-500:]}")
        return zipfile.ZipFile(io.BytesIO(base64.b64decode(found[1])))

    def _info(self, submission_id: str) -> Any:
        with self._asking():
            try:
                return self._client.get_job_info(submission_id_rule("The job's id", submission_id))
            except RuntimeError as error:
                if "does not exist" not in str(error):
                    raise
        raise InputError(f"{self.address} has no job {submission_id!r}. Give the id that phantom submit printed.")

    @staticmethod
    def _secrets(info: Any) -> list[str]:
        variables = (info.runtime_env or {}).get("env_vars", {})
        return [variables[name] for name in (info.metadata or {}).get("hidden", "").split(",") if name in variables]

    @contextlib.contextmanager
    def _asking(self, secrets: Iterable[str] = ()) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.AuthenticationError:
            raise bad_token(self.address) from None
        except (RuntimeError, OSError) as error:
            reason = _hide(str(error).strip().splitlines()[-1], secrets)
            raise RunFailed(f"Ray at {self.address} refused or did not answer: {reason}") from None


@contextlib.contextmanager
def _without(*names: str) -> Iterator[None]:
    removed = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(removed)
