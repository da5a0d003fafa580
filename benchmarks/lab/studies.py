"""Measures how sweeps, evaluations, reports and runs on Ray scale with their size."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import phantom_market
from benchmarks.harness import Figure, best_times, in_fresh_process

PUBLISHED = Path(__file__).parents[2] / "runs" / "published"


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as out:
        phantom_market.sweep(
            n_markets="10,100", seeds=0, steps=81_920, num_evals=1, max_parallel=1, out=out, quiet=True
        )
        first, second = (
            phantom_market.load_run(f"{out}/scaling_n{n}_s0.json")["log"][-1]["compile_seconds"] for n in (10, 100)
        )
    yield Figure(
        "compiling in a sweep's second run / in its first", second / first, f"{second:.1f} s and {first:.1f} s"
    )

    (few, many), peak = in_fresh_process(
        "import phantom_market\nfrom benchmarks.harness import best_times\n"
        f"policy = {str(PUBLISHED / 'scaling_n100_s0.pkl')!r}\n"
        "from phantom_market.market.populations.solved import _lately_solved\n"
        "def evaluate(n): _lately_solved.clear(); phantom_market.evaluate(policy, n_markets=n, episodes=1)\n"
        "def run(n): return lambda: evaluate(n)\n"
        "result = best_times(run(1000), run(10_000), repeats=1)"
    )
    yield Figure("evaluating 10,000 markets / 1,000", many / few, f"{many:.1f} s and {few:.1f} s", at_most=12)
    yield Figure("its peak memory, GiB", peak, at_most=2)

    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for folder, n_runs in ((small, 20), (large, 200)):
            for index in range(n_runs):
                run = json.loads((PUBLISHED / f"scaling_n{10 ** (index % 4)}_s{index % 3}.json").read_text())
                run["config"] |= {"seed": index // 4, "tag": f"run{index}"}
                Path(folder, f"run{index}.json").write_text(json.dumps(run))
        few, many = best_times(lambda: phantom_market.report(small), lambda: phantom_market.report(large), repeats=1)
    yield Figure("a report on 200 runs / on 20", many / few, f"{many:.1f} s and {few:.1f} s", at_most=12)


def ray_figures() -> Iterator[Figure]:
    def seconds(workers: int, seeds: range, cache: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            # Long enough that training, and not a worker's start, takes most of the time.
            options = {"algo": "qtable", "steps": 2e6, "n_markets": 100, "compile_cache": cache, "quiet": True}
            phantom_market.sweep(**options, seeds=seeds, executor="ray", worker_cpus=1, max_parallel=workers, out=out)
            return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as cache:
        seconds(1, range(1), cache)  # Both sides then find the code compiled, so that the runs are equal.
        one, two = (seconds(workers, range(8), cache) for workers in (1, 2))
    yield Figure("eight runs on two Ray workers / on one", two / one, f"{two:.0f} s and {one:.0f} s", at_most=0.65)
