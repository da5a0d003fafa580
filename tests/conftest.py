"""Tests reach nothing but loopback, and share one cache of compiled code."""

import atexit
import gc
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from phantom_market.market.runtime.xla_flags import cpu_flags

# Set before JAX is imported, and inherited by xdist's workers and by every process that a test starts.
if "PHANTOM_TEST_HOME" not in os.environ:
    home = tempfile.mkdtemp(prefix="pm-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "RAY_", "PHANTOM_COMPILE"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    dead_end = socket.socket()  # A port of our own that refuses every connection.
    dead_end.bind(("127.0.0.1", 0))
    nowhere = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
    # For the processes that tests start; see the same call below.
    Path(home, "sitecustomize.py").write_text("import gc\ngc.set_threshold(200_000)\n")
    shutil.copy(Path(__file__).with_name("tally.py"), home)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), home]))
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="")
    os.environ.update(
        PHANTOM_TEST_HOME=home,
        JAX_COMPILATION_CACHE_DIR=os.environ.get("PHANTOM_TEST_COMPILED", f"{home}/compiled"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        JAX_COMPILATION_CACHE_MAX_SIZE="-1",  # With a limit, each write would lock the cache and list its files.
        # Compiling, not running, is what takes the time here.
        XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
        # The product's own flags, which would come too late for a process where a test has used JAX already.
        + "".join(f" --{name}={value}" for name, value in cpu_flags().items() if "optimization_level" not in name),
        JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0",
        XDG_CACHE_HOME=f"{home}/cache",
        # Each test has one core, and a second thread would spin while it waits for the other.
        PJRT_NPROC="1",
        OPENBLAS_NUM_THREADS="1",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        WANDB_BASE_URL=nowhere,
        **{f"WANDB_{kind}_DIR": f"{home}/wandb-{kind}" for kind in ("CACHE", "CONFIG", "DATA", "ARTIFACT")},
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=nowhere,
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )


gc.set_threshold(200_000)  # Tracing makes millions of objects, and little garbage.


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # Naming a module adds the folder.


@pytest.fixture(autouse=True)
def the_product_starts_only_where_marked(request, monkeypatch):
    """Keeps `make quick` true to its word."""
    start = subprocess.Popen.__init__

    def checked(self, args, *rest, **options):
        assert "phantom_market" not in str(args), "Mark this test with pytest.mark.process."
        start(self, args, *rest, **options)

    if not request.node.get_closest_marker("process"):
        monkeypatch.setattr(subprocess.Popen, "__init__", checked)


@pytest.fixture(scope="session")
def kept_programs():
    """Runs of one shape are traced once, as in a study's worker."""
    from phantom_market.market.runtime.programs import keeping_programs

    with keeping_programs():
        yield


@pytest.fixture(autouse=True)
def jax_only_where_it_is_needed(request):
    if request.path.parent.name != "retail":
        request.getfixturevalue("kept_programs")


def pytest_sessionfinish():
    gc.freeze()  # Python's last collections would otherwise walk every traced program, for many seconds.
