"""Provides `report`, which writes one self-contained HTML page about a folder of results."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from phantom_market.common.caveats import caveats_of
from phantom_market.common.console import duration, warn
from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS, references_in
from phantom_market.common.options import as_command, documented, from_flags, option, table_of
from phantom_market.common.pages import write_page
from phantom_market.common.records import BOOKKEEPING, KERNELS
from phantom_market.common.rules import count, switch, text
from phantom_market.common.writes import StrPath, output_file
from phantom_market.lab.evaluation.comparable import by_test_markets
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.world import without_kernels
from phantom_market.results import arms, backtests, exports, importance, plots, robustness, scaling
from phantom_market.results.folder import Folder, curves_by_size, read_folder, scaling_curves
from phantom_market.results.groups import Run
from phantom_market.results.stats import ONE_SEED_NOTE, with_interval


@dataclasses.dataclass(frozen=True)
class ReportOptions:
    out: str | None = option(
        text, "the page to write (default: DIR/report.html), or a .csv or .tex file for one of the page's tables"
    )
    table: int | None = option(
        count(1), "which of the page's tables to write to a .csv or .tex, counting from 1 (default: the first)"
    )
    overwrite: bool = option(switch, "replace the --out file even if it is not an earlier report", False)


REPORT_OPTIONS = table_of(ReportOptions)
_SIGNATURE = '<meta name="generator" content="phantom-market">'
_MOST_CURVES = 6
_WIDE_INCHES = 8


@dataclasses.dataclass(frozen=True)
class _Plot:
    """Drawing takes most of a report's time, so it waits for the page, and an exported table does without."""

    figure: Figure
    description: str

    @property
    def data(self) -> str:
        return base64.b64encode(plots.render(self.figure, "svg")).decode()

    @property
    def is_wide(self) -> bool:
        return bool(self.figure.get_figwidth() > _WIDE_INCHES)


@dataclasses.dataclass
class _Section:
    """`blocks` are (kind, content), which report.html.j2 lays out and escapes."""

    title: str
    finding: str = ""
    blocks: list[tuple[str, Any]] = dataclasses.field(default_factory=list)

    def paragraph(self, words: str) -> None:
        self.blocks.append(("paragraph", words))

    def heading(self, words: str) -> None:
        self.blocks.append(("heading", words))

    def command(self, words: str) -> None:
        self.blocks.append(("command", words))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], last: str = "") -> None:
        """`last` is `words` or `code` where the last column is long text."""
        self.blocks.append(("table", {"header": header, "rows": rows, "last": last}))

    def plot(self, figure: Figure, description: str) -> None:
        self.blocks.append(("plot", _Plot(figure, description)))


@documented(REPORT_OPTIONS)
def report(folder: StrPath = "runs", **flags: Any) -> Path:
    """Writes an HTML page about the results in `folder`, or one of that page's tables, and returns the file's path.

    Files that cannot be used are listed on the page. An earlier report is replaced.
    """
    options, found = from_flags(ReportOptions, flags), read_folder(folder)
    out = Path(options.out or found.path / "report.html")
    is_report = out.is_file() and _SIGNATURE.encode() in out.read_bytes()[:500]
    output_file(out, options.overwrite or is_report, [".html", ".htm", *exports.ENDINGS])
    is_table = out.suffix.lower() in exports.ENDINGS
    if options.table and not is_table:
        raise InputError(f"--table is {options.table}, but {out} is the whole page. Add --out FILE.csv or FILE.tex.")
    if not (found.runs or found.documents or found.left_out):
        inner = sorted({str(path.parent) for path in found.path.glob("*/*.json")})
        hint = f"Try: phantom report {inner[0]}" if inner else "Give the --out of a run or a study."
        raise InputError(f"{folder} holds no runs or results. {hint}")

    sections = _sections(found)
    if is_table:
        _export(out, sections, options.table or 1)
        _warn_of_caveats(found)
        return out
    lead = next((section.finding for section in sections if section.finding), "No run here has finished.")
    write_page(
        out, Path(__file__).with_name("report.html.j2"), name=found.path.resolve().name, lead=lead, sections=sections
    )
    return out


def _warn_of_caveats(folder: Folder) -> None:
    """A table has no room for the notes that the page gives."""
    for name, reason in folder.left_out.items():
        if name.endswith(".json"):
            warn(f"{name} is left out: {reason}")
    documents = folder.documents.values()
    results = [*documents, *(run["final"] for run in folder.runs.values() if run["final"])]
    results += [cell for document in documents for key in ("cells", "vary") for cell in document.get(key, ())]
    if caveats := caveats_of(results):
        warn(caveats.strip())


def _export(out: Path, sections: list[_Section], number: int) -> None:
    tables = [(section.title, table) for section in sections for kind, table in section.blocks if kind == "table"]
    tables = [(title, table) for title, table in tables if title != "Left out"]
    if number > len(tables):
        listed = "; ".join(f"{index}, {title}" for index, (title, _) in enumerate(tables, start=1))
        fix = f"The page has {listed}. Choose one with --table." if tables else "Write the page to see why it has none."
        raise InputError(f"There is no table {number}. {fix}")
    table = tables[number - 1][1]
    # No paper has room for a column of commands.
    end = -1 if table["last"] == "code" and out.suffix.lower() == ".tex" else None
    exports.export_table(out, table["header"][:end], [row[:end] for row in table["rows"]])


def _sections(folder: Folder) -> list[_Section]:
    def from_documents(kind: str, make: Callable[[dict[str, Any]], _Section]) -> list[_Section]:
        made = []
        for name, document in folder.of_kind(kind).items():
            try:
                made.append(make(document))
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                folder.left_out[name] = f"an incomplete {kind}"
        return made

    studies = from_documents("benchmark", _benchmark) + from_documents("search", _search)
    studies += [section for section in from_documents("sweep", _arms) if section.blocks]
    sections = [
        *studies,
        *([_scaling(folder)] if folder.runs and not studies else []),
        *from_documents("sweep", _sweep),
        *([_learning(folder)] if folder.runs else []),
        *from_documents("evaluation", _evaluation),
        *from_documents("backtest", _backtest),
        *([_runs(folder)] if folder.runs else []),
    ]
    if folder.left_out:
        sections.append(_Section("Left out"))
        sections[-1].table(["file", "why"], sorted(folder.left_out.items()), last="words")
    return [section for section in sections if section.blocks]


def scaling_by_markets(folder: Folder) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """The folder's scaling curves, for each set of test markets that has any."""
    found = {markets: scaling_curves(runs) for markets, runs in by_test_markets(folder.runs.values()).items()}
    return {markets: curves for markets, curves in found.items() if curves}


def learning_by_markets(folder: Folder) -> dict[str, dict[str, list[Run]]]:
    return {markets: curves_by_size(runs) for markets, runs in by_test_markets(folder.runs.values()).items()}


def _scaling(folder: Folder) -> _Section:
    section, by_markets = _Section("How many markets are enough?"), scaling_by_markets(folder)
    curves = [(markets, label, points) for markets, some in by_markets.items() for label, points in some.items()]
    if not curves:
        best = max(folder.runs.values(), key=lambda run: run["final"]["heldout"]["mean"])
        section.finding = f"The held-out score of {best['config']['tag']} is {with_interval(best['final']['heldout'])}."
        section.paragraph("No run here trained on a population.")
        return section
    section.finding = scaling.finding(curves[0][2])
    shown = {markets: dict(list(some.items())[:_MOST_CURVES]) for markets, some in by_markets.items()}
    if len({point["n_markets"] for _, _, points in curves for point in points}) > 1:
        section.plot(plots.scaling_panels(shown), "Held-out and training scores against the number of training markets")
    else:
        section.title = "Scores"
    if len(curves) > 1:
        note = (
            f"These runs have {len(curves)} different settings, which are not pooled. The finding is about the first."
        )
        if len(curves) > _MOST_CURVES:
            note += f" The first {_MOST_CURVES} are shown here, and every run is in the table below."
        section.paragraph(note)
    for markets, label, points in curves[:_MOST_CURVES]:
        if len(curves) > 1:
            section.heading(", ".join(filter(None, [label, markets if len(by_markets) > 1 else ""])))
        section.table(*scaling.scaling_table(points))
        section.paragraph(f"{scaling.interval_note(points)} The gap is the training score minus the held-out score.")
    return section


def _arms(summary: dict[str, Any]) -> _Section:
    if not (found := summary.get("arms")):
        return _Section("")
    section = _Section("Which arm is best?", arms.finding(found))
    if arms.are_comparable(found):
        section.plot(plots.arm_scores(found), "Each arm's held-out score")
    section.table(*arms.table(found))
    section.paragraph(summary["note"])
    section.command(_command("sweep", summary))
    return section


def _sweep(summary: dict[str, Any]) -> _Section:
    section = _Section("Generalist against specialists")
    if summary["specialists"]:
        section.plot(
            plots.specialists(summary["specialists"]), "Generalist's and specialist's score in each named market"
        )
        section.table(*scaling.specialists_table(summary["specialists"]))
        section.paragraph(summary["note"].replace("markets", "episodes"))
        section.command(_command("sweep", summary))
    return section


def _learning(folder: Folder) -> _Section:
    section = _Section("Learning")
    section.plot(plots.learning_panels(learning_by_markets(folder)), "Held-out score against steps")
    return section


def _benchmark(document: dict[str, Any]) -> _Section:
    section, tables = _Section("As agents arrive", robustness.finding(document)), robustness.tables(document)
    section.plot(plots.benchmark_curves(document, "score"), "Each tier's score against the agents' share")
    section.table(*tables.pop("Score"))
    section.plot(plots.benchmark_curves(document, "revenue"), "Each tier's revenue against the agents' share")
    for title, table in tables.items():
        section.heading(title)
        section.paragraph(
            "In robust training, the agents' share of the visits moves within a radius of alpha, in the way that the "
            "runs' --robust_training says. The label 'all alphas' marks one policy that was trained over the whole "
            "range of shares."
        )
        section.plot(plots.robust_effects(document), "Paired effects of robust training against the agents' share")
        section.table(*table)
    section.paragraph(document["note"])
    section.command(_command("benchmark", document))
    return section


def _search(summary: dict[str, Any]) -> _Section:
    section = _Section("Which settings mattered?", importance.finding(summary))
    section.paragraph(summary["about"])
    if summary["best"]:
        section.plot(plots.search_trials(summary), "Each finished trial's result against each setting")
    section.table(*importance.trials_table(summary), last="words")
    section.command(_command("search", summary))
    return section


def _evaluation(document: dict[str, Any]) -> _Section:
    name = ", ".join(Path(one["policy"]).name for one in document.get("seeds", [document]))
    section = _Section(
        f"Evaluation of {name}", f"{name} scores {with_interval(document['score'])} on {document['on']}."
    )
    if cells := document.get("vary"):
        if len(cells[0]["set"]) <= 2:
            section.plot(plots.varied_scores(document), "The score as fields of the market vary")
        section.table(["with", "score"], [[importance.described(c["set"]), with_interval(c["score"])] for c in cells])
    if "trace" in document:
        section.plot(plots.episode(document), "One episode's prices beside the oracle's")
    section.paragraph(document["note"])
    return section


def _backtest(document: dict[str, Any]) -> _Section:
    forecast = document["forecast"]
    section = _Section(
        f"Backtest of {document['source']}",
        f"On the later periods of {document['source']}, the demand fit's error is {forecast['error']:.1%} of the "
        f"units sold, and a log-log regression's is {forecast['loglog_error']:.1%}.",
    )
    section.heading("Forecast")
    section.paragraph(backtests.forecast_line(document))
    section.table(*backtests.forecast_table(document))
    section.plot(plots.forecast_totals(document), "Units sold and forecast in each later period")
    section.heading("Replay")
    section.paragraph(f"{backtests.replay_line(document)} {document['replay']['note']}")
    section.table(*backtests.replay_table(document))
    section.paragraph(" ".join(document["understood"]))
    return section


def _runs(folder: Folder) -> _Section:
    section = _Section("Runs")
    rows = [
        [
            run["config"]["tag"],
            f"{run['final']['steps']:,}",
            with_interval(run["final"]["heldout"]),
            f"{run['final']['train']['mean']:.3f}",
            duration(run["log"][-1]["t"]),
            repeat_command(run, name),
        ]
        for name, run in sorted(folder.runs.items(), key=lambda item: (item[1]["config"]["n_markets"], item[0]))
    ]
    section.table(["tag", "steps", "held-out", "training", "time", "to repeat it"], rows, last="code")
    if unusual := {run["final"].get("heldout_on") for run in folder.runs.values()} - {"512 held-out markets", None}:
        section.paragraph(f"Some held-out scores were measured on: {'; '.join(sorted(unusual))}.")
    if any(run["config"].get("parts") for run in folder.runs.values()):
        section.paragraph(
            "Where a user's part changes over time, the oracle assumes its steady state, so a score may exceed 1."
        )
    section.paragraph(
        f"Each run has one seed. {ONE_SEED_NOTE}" + caveats_of(run["final"] for run in folder.runs.values())
    )
    return section


def _command(name: str, document: dict[str, Any]) -> str:
    return as_command(
        name, {key: value for key, value in without_kernels(document["options"]).items() if value is not False}
    )


def repeat_command(run: Run, file: StrPath) -> str:
    """The `phantom train` command that repeats a run, with what differs from the defaults for its device."""
    config = run["config"]
    code = {name: config[name] for name in CODE_OPTIONS if references_in(config.get(name))}
    from_file = as_command("train", {"config": str(file), **code})
    has_unnamed_kernels = any(kernels in config and name not in config for name, kernels in KERNELS.items())
    if has_unnamed_kernels or "algo" in code or "network" in code:
        return from_file
    main = {name: config[name] for name in ("mode", "n_markets", "seed") if name != "mode" or "markets" not in config}
    basis = {
        name: config[name]
        for name in ("algo", "network", "smoke", "population")
        if config.get(name) not in (None, False, "ppo", "shared", "classic") and not (name == "population" and code)
    }
    try:
        usual = resolve(basis, config["platform"], config["devices"]).to_dict()
    except (InputError, KeyError):
        return from_file
    usual = {name: list(value) if isinstance(value, tuple) else value for name, value in usual.items()}
    skipped = {*BOOKKEEPING, *KERNELS.values()} - {"threads"}
    changed = {name: value for name, value in config.items() if name not in skipped and value != usual.get(name)}
    sizes = {"num_envs", "batch_size", "num_minibatches"}
    if changed.keys() & sizes:  # One of these given alone would move the others.
        changed |= {name: config[name] for name in sizes & config.keys()}
    device = {"platform": config["platform"]} if config["platform"] != "cpu" else {}
    device |= {"devices": config["devices"]} if config["devices"] > 1 else {}
    return as_command("train", main | basis | dict(sorted(changed.items())) | device)
