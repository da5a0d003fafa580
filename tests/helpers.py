import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from phantom_market.cli import main
from phantom_market.common.options import as_flags

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
CASES = FIXTURES / "cases"
# Most runs share these options, so that they share their compiled code too.
WORLD = {"n_products": 3, "n_sessions": 30, "episode_length": 20}
TINY = {**WORLD, "smoke": True}
TINY_FLAGS = as_flags(TINY)
PHANTOM = [sys.executable, "-m", "phantom_market"]


def phantom(*words, **options):
    return subprocess.run([*PHANTOM, *map(str, words)], capture_output=True, text=True, timeout=400, **options)


def in_process(capsys, *words):
    """`phantom` for a test that needs no process of its own, and so need not wait for an interpreter."""
    capsys.readouterr()
    status = main(list(map(str, words)))
    return subprocess.CompletedProcess(words, status, *capsys.readouterr())


def start(*words, **options):
    return subprocess.Popen(
        [*PHANTOM, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def strict_json(path):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def rows_in(path):
    return strict_json(path)["log"] if Path(path).exists() else []


def wait_for(condition, process=None, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def same(first, second):
    import jax

    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def contents(folder):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix in (".json", ".pkl")
    }


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
