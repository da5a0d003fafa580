"""Times the default commands on a GPU or TPU, each as a whole process."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.lab.processes import MAIN_JOB, ROOT, Checkout
from phantom_market.market.runtime.accelerators import likely_platform

# The setting with the most steps/s. It runs for long enough to repay XLA's own choice of kernels.
_FASTEST = "train --num_envs 65536 --steps 1.2e8 --precision bfloat16"
_XLAS_DEFAULTS = "--xla_gpu_autotune_level=4 --xla_gpu_enable_triton_gemm=true"


def figures() -> Iterator[Figure]:
    platform = likely_platform()
    # A CPU would take an hour over these sizes, so there it only checks that the commands run.
    smoke = " --smoke" if platform == "cpu" else ""
    with tempfile.TemporaryDirectory() as folder:
        for figure in _measure(Checkout(ROOT, Path(folder)), f" --platform {platform}{smoke}", bool(smoke)):
            yield Figure(figure.name, figure.value, "a smoke run: no accelerator was found") if smoke else figure


def _measure(ours: Checkout, flags: str, is_smoke: bool) -> Iterator[Figure]:
    def run(name: str, command: str, tag: str, cache: str, most: float | None = None, **environment: str) -> Figure:
        seconds = ours.seconds(f"{command} --tag {tag}{flags}", cache, **environment)
        last = ours.read(f"runs/{tag}.json")["log"][-1]
        detail = (
            f"compiling {last['compile_seconds']:.1f} s, training {last['train_seconds']:.1f} s, evaluating "
            f"{last['eval_seconds']:.1f} s; {ours.steps_per_second(tag):,.0f} steps/s; score {ours.score(tag):.3f}"
        )
        return Figure(f"{name}, seconds", seconds, detail, at_most=most)

    yield run("the main job with an empty cache", MAIN_JOB, "cold", "main", 40)
    yield run("the main job with a warm cache", MAIN_JOB, "warm", "main", 16)
    yield Figure("its held-out score", ours.score("cold"), at_least=0.94)
    twice = 2 * ours.read("runs/warm.json")["final"]["steps"]
    yield run("resuming it for as many steps again", f"train --resume --steps {twice}", "warm", "main")

    fastest = "train --precision bfloat16" if is_smoke else _FASTEST
    yield run("the fastest setting", fastest, "fastest", "fastest", XLA_FLAGS=_XLAS_DEFAULTS)
    yield Figure("its million steps/s", ours.steps_per_second("fastest") / 1e6, at_least=30)

    yield run("wide APG", "train --algo apg --population wide --n_markets 1000", "apg", "apg")
    ours.seconds("collect baseline:surge --n_markets 100 --episodes 1000 --noise 0.3 --out surge.npz", "fmq")
    yield run("FMQ", "train --algo fmq --dataset surge.npz", "fmq", "fmq")

    seconds = ours.seconds(f"sweep --n_markets 10,100 --out sweep{flags}", "main")
    scores = ", ".join(f"{point['heldout']['mean']:.3f}" for point in ours.read("sweep/summary.json")["points"])
    yield Figure("a sweep of six runs with a warm cache, seconds", seconds, f"scores {scores}")
