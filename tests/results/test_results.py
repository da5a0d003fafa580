"""Statistics, plots, the report and the notebooks."""

import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, ROOT, strict_json

import phantom_market as pm
from phantom_market.results import importance, plots, stats
from phantom_market.results.folder import read_folder, scaling_curves
from phantom_market.results.scaling import scaling_points

PUBLISHED = ROOT / "runs" / "published"


def test_summaries_by_hand():
    summary = stats.summarise([0, 1, 2, 3, 4, 5, 6, 99])
    assert (summary["mean"], summary["iqm"], summary["p10"]) == (15, 3.5, pytest.approx(0.7))
    assert summary == stats.summarise([0, 1, 2, 3, 4, 5, 6, 99])
    scores = np.random.default_rng(0).random((3, 50))
    assert stats.paired_difference(scores + 0.01, scores)["ci95"] == pytest.approx([0.01, 0.01])
    assert stats.generalisation_gap(np.ones((3, 7)), scores)["mean"] == pytest.approx(1 - scores.mean())


@pytest.mark.parametrize(
    ("seeds", "markets", "between_seeds", "between_markets", "shared"),
    [
        (1, 100, 0, 0.1, True),
        (1, 10, 0, 0.1, True),
        (3, 100, 0.05, 0.05, True),
        (5, 100, 0.01, 0.1, True),
        (3, 10, 0.02, 0.1, False),
    ],
)
def test_the_interval_covers_a_known_mean(seeds, markets, between_seeds, between_markets, shared):
    rng, covered = np.random.default_rng(1), 0
    for trial in range(600):
        scores = 0.9 + rng.normal(0, between_seeds, (seeds, 1)) + rng.normal(0, 0.03, (seeds, markets))
        scores += rng.normal(0, between_markets, markets if shared else (seeds, markets))
        low, high = stats.interval(scores, trial, shared)
        covered += low <= 0.9 <= high
    assert 0.92 <= covered / 600 <= 0.98


def test_importance_finds_the_setting_that_matters():
    draws = np.random.default_rng(0).random((40, 2))
    trials = [{"params": {"idle": a, "strong": b, "kind": "xy"[i % 2]}, "value": b} for i, (a, b) in enumerate(draws)]
    found = importance.importances(trials)
    assert next(iter(found)) == "strong"
    assert found["strong"] > 0.8 > 0.15 > max(found["idle"], found["kind"])


def test_the_published_logs_give_the_published_figures():
    (points,) = scaling_curves(read_folder(PUBLISHED).runs.values()).values()
    assert [(point["n_markets"], point["seeds"]) for point in points] == [(n, [0, 1, 2]) for n in (1, 10, 100, 1000)]
    for point, stored in zip(points, strict_json(PUBLISHED / "summary.json")["points"], strict=True):
        assert point["heldout"]["mean"] == pytest.approx(stored["heldout"]["mean"])
        assert stats.with_interval(point["heldout"]) in (ROOT / "docs/results.md").read_text()


def test_the_published_policy_still_earns_its_score():
    stored = pm.load_run(PUBLISHED / "scaling_n100_s0.json")["final"]["heldout"]["mean"]
    assert pm.evaluate(PUBLISHED / "scaling_n100_s0.pkl")["score"]["mean"] == pytest.approx(stored, abs=0.002)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_messy_folder_still_gives_an_honest_report():
    folder = Path(shutil.copytree(PUBLISHED, "mess"))
    run, tag = strict_json(folder / "scaling_n100_s0.json"), "<script>$\\x{$ & co"
    (folder / "other.json").write_text(json.dumps(run | {"config": run["config"] | {"tag": tag, "learning_rate": 0.5}}))
    (folder / "torn.json").write_text(json.dumps(run)[:500])
    (folder / "going.json").write_text(json.dumps(run | {"status": "running", "final": None}))
    (folder / "hollow.json").write_text(json.dumps(run | {"final": {}}))
    (folder / "half.json").write_text('{"kind": "benchmark"}')
    (folder / "notes.txt").write_text("hello")
    page = Page(pm.report(folder))
    for expected in (
        tag,
        "2 different settings",
        "learning_rate=0.5",
        "torn.json",
        "running, not finished",
        "hollow.json",
        "half.json",
        "notes.txt",
    ):
        assert expected in page.text
    assert strict_json(PUBLISHED / "summary.json")["finding"] in page.text  # The other run was not pooled in.
    assert "phantom train --mode scaling --n_markets 10 --seed 2" in page.text
    assert "leaves out the spread between seeds" in page.text
    assert "script" not in page.tags
    assert len(page.sources) >= 4
    assert all(source.startswith("data:image/svg+xml") for source in page.sources)
    assert plots.render(
        plots.run_curves(strict_json(folder / "other.json")), "png"
    )  # As maths, the tag would not parse.

    pm.report(folder)
    with pytest.raises(pm.InputError, match="not replaced unasked"):
        pm.report(folder, out=folder / "notes.txt")


@pytest.mark.process
def test_every_script_plots_without_jax():
    sources = {
        "run": PUBLISHED / "scaling_n100_s0.json",
        "scaling": PUBLISHED,
        "learning": PUBLISHED,
        "grid": PUBLISHED / "evaluation.json",
        "episode": PUBLISHED / "evaluation.json",
        "specialists": PUBLISHED / "specialists",
        "benchmark": PUBLISHED / "benchmark",
    }
    assert {path.stem for path in ROOT.glob("analysis/*.py")} == {f"plot_{name}" for name in sources}
    code = """
import json, runpy, sys
sys.modules["jax"] = sys.modules["brax"] = None
for script, *words in json.loads(sys.argv[1]):
    sys.argv = [script, *words]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        assert not end.code
"""
    calls = [
        [str(ROOT / f"analysis/plot_{name}.py"), str(source), "--out", f"{name}.svg"]
        for name, source in sources.items()
    ]
    subprocess.run([sys.executable, "-c", code, json.dumps(calls)], check=True)
    assert all("<svg" in Path(f"{name}.svg").read_text() for name in sources)


def test_format_1_studies_still_report():
    assert "trial_0000" in Page(pm.report(FIXTURES / "format1/search", out="search.html")).text
    assert "Robust training changes ppo" in Page(pm.report(PUBLISHED / "benchmark", out="benchmark.html")).text


@pytest.mark.parametrize("name", ["market_tour", "scaling_study", "marketplace"])
@pytest.mark.process
def test_the_notebooks_run(name):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / f"analysis/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(ROOT / "analysis"), timeout=300)
    pictures = [
        output for cell in notebook.cells for output in cell.get("outputs", []) if "image/png" in output.get("data", {})
    ]
    assert len(pictures) >= 2


def test_a_table_comes_as_csv_and_latex_and_a_plot_as_pdf():
    table = pl.read_csv(pm.report(PUBLISHED, out="t.csv"))
    points = scaling_points(list(read_folder(PUBLISHED).runs.values()))
    assert table["markets"].to_list() == [1, 10, 100, 1000]
    assert table["held-out low"].to_list() == pytest.approx([point["heldout"]["ci95"][0] for point in points], abs=5e-4)
    assert table["gain on the row above"][0] is None
    assert r"1,000 & 3 & 0.943 (0.941 to 0.946)" in pm.report(PUBLISHED, out="t.tex").read_text()
    assert r"scaling\_n1\_s0" in pm.report(PUBLISHED, out="runs.tex", table=3).read_text()
    with pytest.raises(pm.InputError, match="3, Runs"):
        pm.report(PUBLISHED, out="none.csv", table=9)
    assert plots.save(plots.scaling_panels({"": {"": points}}), "curve.pdf").read_bytes().startswith(b"%PDF")
