"""Connects to a Ray cluster, or starts a private one that uses only this machine's loopback address."""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import phantom_market
from phantom_market.common.errors import InputError, require
from phantom_market.market.runtime.accelerators import PLATFORM_SETTINGS
from phantom_market.market.runtime.patches import with_environment
from phantom_market.market.runtime.xla_flags import users_flags

_PARTS_OF_A_UNIT = 10_000  # Ray counts resources in these.
ANSWER_SECONDS = 10
# Set inside a submitted job, whose code and environment Ray has shipped already.
IN_JOB = "PHANTOM_JOB"
EXACT_SETTINGS = "PHANTOM_JOB_SETTINGS"

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_FORWARDED = ("WANDB_", "JAX_", "XLA_")
# They name a process or a run of this machine, which a node must not take for its own.
_LOCAL = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID")
# In a head's traceback. It either reports that a client's server has died, or stumbles over the dying process.
_DIED_AT_BIRTH = ("Starting Ray client server failed", "in start_specific_server")


def forwarded_settings(to_accelerator: bool = False) -> dict[str, str]:
    """A laptop's choice of platform does not go to runs that ask for an accelerator."""
    local = (*_LOCAL, *PLATFORM_SETTINGS) if to_accelerator else _LOCAL
    found = os.environ | {"XLA_FLAGS": " ".join(users_flags().splitlines())}  # A node lacks our file of flags.
    return {name: value for name, value in found.items() if name.startswith(_FORWARDED) and name not in local and value}


def as_job_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """A job's `env_vars`. Ray expands `$NAME` in those, with no escape, so they also travel encoded."""
    return {**variables, EXACT_SETTINGS: base64.b64encode(json.dumps(dict(variables)).encode()).decode()}


def job_settings() -> dict[str, str]:
    """Within a job, its variables exactly as they were given."""
    return dict(json.loads(base64.b64decode(os.environ.get(EXACT_SETTINGS, "")) or "{}"))


def is_loopback(address: str) -> bool:
    return address.rpartition("://")[2].startswith(("127.", "localhost", "[::1]"))


def import_ray(on_loopback: bool) -> Any:
    """Unless told otherwise, Ray finds its own address by opening a socket towards a public one."""
    with with_environment(_QUIET | (_LOOPBACK if on_loopback else {})):
        ray = require("ray", "ray")
    if on_loopback:
        sys.modules["ray._private.ray_constants"].ENABLE_RAY_CLUSTER = False  # type: ignore[attr-defined]
    return ray


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yields `ray`, connected. A connection that the caller has made is used, and left open."""
    ray = import_ray(address is None or is_loopback(address))
    if ray.is_initialized():
        yield ray
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as stack:
        options = _joining(ray, address) if address else _starting(stack)
        stack.callback(ray.shutdown)
        try:
            with with_environment(_QUIET | options.pop("environment", {})):
                _connect(ray, options)
        except ray.exceptions.AuthenticationError as error:
            raise bad_token(address or "loopback") from error
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Ray at {address or 'loopback'} cannot be used: {error}") from error
        with contextlib.suppress(ValueError):  # Only the main thread has handlers.
            signal.signal(signal.SIGTERM, on_terminate)
        yield ray


def _connect(ray: Any, options: dict[str, Any], tries: int = 4) -> None:
    """The process that a head forks for each `ray://` client now and then dies at birth, in a race within gRPC."""
    try:
        ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionAbortedError as error:
        if tries == 1 or not any(sign in str(error) for sign in _DIED_AT_BIRTH):
            raise
        ray.shutdown()
        _connect(ray, options, tries - 1)


def bad_token(address: str) -> InputError:
    return InputError(
        f"Ray at {address} needs the cluster's token, and ours is missing or wrong. Set RAY_AUTH_TOKEN to what "
        "`ray get-auth-token` prints on the head. If the cluster runs without authentication, set "
        "RAY_AUTH_MODE=disabled here too."
    )


def _starting(stack: contextlib.ExitStack) -> dict[str, Any]:
    # A head asks cloud metadata addresses where it runs, unless its home folder says so.
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True))
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # With that home, Python would no longer find packages that were installed with --user.
    user_base = os.environ.get("PYTHONUSERBASE") or site.getuserbase()
    return {
        "address": "local",
        "include_dashboard": False,
        "object_store_memory": 2**28,
        "_node_ip_address": "127.0.0.1",
        "environment": {"HOME": home, "PYTHONUSERBASE": user_base, **_token(), **_LOOPBACK},
    }


@functools.cache
def _token() -> dict[str, str]:
    """Ray keeps the first token that a process reads, so every private Ray of ours must have the same one."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    users = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(users)} if users.is_file() else {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def _joining(ray: Any, address: str) -> dict[str, Any]:
    if address.startswith("http"):
        raise InputError(
            f"--address is {address}, a dashboard's, but this needs the head's host:port (usually port 6379) or "
            "ray://host:10001. To go through the dashboard, use phantom submit."
        )
    if IN_JOB in os.environ:
        return {"address": address}
    target = address.removeprefix("ray://")
    if address == "auto":
        try:
            target = ray._private.services.get_ray_address_from_environment("auto", None)
        except ConnectionError:
            raise InputError("--address is auto, but no Ray runs here. Start one, or leave the flag out.") from None
    _check_answers(target)
    return {"address": address, "runtime_env": {"py_modules": [str(Path(phantom_market.__file__).parent)]}}


def _check_answers(target: str) -> None:
    """Ray itself would keep trying for minutes."""
    grpc = require("grpc", "ray")
    with grpc.insecure_channel(target.removeprefix("ray://"), [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout=ANSWER_SECONDS)
        except grpc.FutureTimeoutError:
            raise InputError(
                f"No Ray answers at {target} within {ANSWER_SECONDS} seconds. Check --address, and that "
                "`ray start --head` has run there."
            ) from None


def wanted_resources(options: Mapping[str, Any]) -> dict[str, float]:
    wanted = {"CPU": options["worker_cpus"] or 1, "GPU": options["gpus_per_task"], "TPU": options["tpus_per_task"]}
    return {name: amount for name, amount in wanted.items() if amount}


def _fit(resource: str, amount: float, total: float) -> int:
    """Ray pools a node's CPUs, but a share of an accelerator must fit within a single one."""
    wanted, whole = round(amount * _PARTS_OF_A_UNIT), round(total * _PARTS_OF_A_UNIT)
    if resource != "CPU" and amount < 1:
        return int(total) * (_PARTS_OF_A_UNIT // max(wanted, 1))
    return whole // max(wanted, 1)


def places(ray: Any, wanted: Mapping[str, float]) -> dict[str, int]:
    """How many runs fit on each node that can hold one. Refuses what no node has."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    fits = {
        node: min(_fit(name, amount, has.get(name, 0)) for name, amount in wanted.items())
        for node, has in nodes.items()
    }
    if not any(fits.values()):
        asked = ", ".join(f"{amount:g} {name}" for name, amount in wanted.items())
        most = ", ".join(f"{max((has.get(name, 0) for has in nodes.values()), default=0):g} {name}" for name in wanted)
        raise InputError(
            f"Each run asks for {asked}, but no node has that (the most is {most}). Lower --worker_cpus, "
            "--gpus_per_task or --tpus_per_task, or add a larger node."
        )
    return {node: fit for node, fit in sorted(fits.items()) if fit}
