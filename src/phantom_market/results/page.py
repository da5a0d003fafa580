"""`report`: one self-contained HTML page about a folder of results."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phantom_market.console import duration
from phantom_market.errors import InputError
from phantom_market.files.io import StrPath, output_file, write_bytes
from phantom_market.options.spec import Option, as_command, with_defaults
from phantom_market.results import importance, robustness, scaling
from phantom_market.results.folder import Folder, curves_by_size, read_folder, repeat_command, scaling_curves
from phantom_market.results.stats import ONE_SEED_NOTE, with_interval
from phantom_market.values import switch, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_OPTIONS = {
    "out": Option(text, "the page to write (default: DIR/report.html)"),
    "overwrite": Option(switch, "replace that file even if it is not a report", False),
}
_SIGNATURE = '<meta name="generator" content="phantom-market">'
_MOST_CURVES = 6
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 62rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.25rem; margin-top: 2.2rem } h3 { font-size: 1rem }
.finding { font-size: 1.15rem; border-left: 4px solid #003f7f; background: #f1f5fa; padding: .7rem 1rem }
.note { color: #555; font-size: .9rem }
.scroll { overflow-x: auto; margin: 1rem 0 }
img { display: block; width: 100%; max-width: 46rem; height: auto; margin: 1rem 0 } img.wide { max-width: none; min-width: 34rem }
table { border-collapse: collapse; font-size: .88rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #dde1e6; vertical-align: top }
th:first-child, td:first-child, .words { text-align: left } td.words { white-space: normal; min-width: 19rem }
code { font: .82rem ui-monospace, monospace; user-select: all }
"""  # noqa: E501


@dataclasses.dataclass
class _Section:
    """Everything goes in through these methods, which escape it."""

    title: str
    finding: str = ""
    parts: list[str] = dataclasses.field(default_factory=list)

    def paragraph(self, words: str, kind: str = "note") -> None:
        self.parts.append(f'<p class="{kind}">{escape(words)}</p>')

    def heading(self, words: str) -> None:
        self.parts.append(f"<h3>{escape(words)}</h3>")

    def command(self, words: str) -> None:
        self.parts.append(f'<p class="note">To repeat it: <code>{escape(words)}</code></p>')

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], last: str = "") -> None:
        """`last` is `words` or `code` where the last column is long text."""

        def line(cells: Sequence[str], tag: str) -> str:
            *figures, end = (escape(str(cell)) for cell in cells)
            end = f"<code>{end}</code>" if last == "code" and tag == "td" else end
            opening = f'<{tag} class="words">' if last else f"<{tag}>"
            return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in figures)}{opening}{end}</{tag}></tr>"

        body = "\n".join(line(row, "td") for row in rows)
        self.parts.append(f'<div class="scroll"><table>\n{line(header, "th")}\n{body}\n</table></div>')

    def plot(self, figure: Figure, description: str) -> None:
        from phantom_market.results.plots import render

        data = base64.b64encode(render(figure, "svg")).decode()
        kind = ' class="wide"' * bool(figure.get_figwidth() > 8)
        self.parts.append(
            f'<div class="scroll"><img{kind} alt="{escape(description)}" src="data:image/svg+xml;base64,{data}"></div>'
        )


def report(folder: StrPath = "runs", **options: Any) -> Path:
    """Writes the page, and returns its path. `options` are the flags of `phantom report`.

    Files that cannot be used are listed on the page. An earlier report is replaced.
    """
    own, found = with_defaults(options, REPORT_OPTIONS), read_folder(folder)
    out = Path(own["out"] or found.path / "report.html")
    is_report = out.is_file() and _SIGNATURE.encode() in out.read_bytes()[:500]
    output_file(out, own["overwrite"] or is_report)
    if not (found.runs or found.documents or found.left_out):
        inner = sorted({str(path.parent) for path in found.path.glob("*/*.json")})
        hint = f"Try: phantom report {inner[0]}" if inner else "Give the --out of a run or a study."
        raise InputError(f"{folder} holds no runs or results. {hint}")

    sections = _sections(found)
    lead = next((section.finding for section in sections if section.finding), "No run here has finished.")
    body = [
        f"<h2>{escape(section.title)}</h2>\n"
        + f"<p>{escape(section.finding)}</p>\n" * (section.finding not in ("", lead))
        + "\n".join(section.parts)
        for section in sections
    ]
    page = f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">{_SIGNATURE}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>phantom-market: {escape(found.path.resolve().name)}</title><style>{_STYLE}</style></head>
<body><h1>Pricing among AI shopping agents</h1>
<p class="note">From the folder {escape(found.path.resolve().name)}.
A score is a policy's objective as a share of the oracle's, which knows the market and holds the best constant prices.
Held-out markets are ones that the policy never trained on. Brackets give 95% intervals.</p>
<p class="finding">{escape(lead)}</p>
{chr(10).join(body)}
</body></html>
"""
    write_bytes(out, page.encode(errors="replace"))
    return out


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
    sections = [
        *studies,
        *([_scaling(folder)] if folder.runs and not studies else []),
        *from_documents("sweep", _sweep),
        *([_learning(folder)] if folder.runs else []),
        *from_documents("evaluation", _evaluation),
        *([_runs(folder)] if folder.runs else []),
    ]
    if folder.left_out:
        sections.append(_Section("Left out"))
        sections[-1].table(["file", "why"], sorted(folder.left_out.items()), last="words")
    return [section for section in sections if section.parts]


def _scaling(folder: Folder) -> _Section:
    from phantom_market.results import plots

    section, curves = _Section("How many markets are enough?"), scaling_curves(folder.runs.values())
    if not curves:
        best = max(folder.runs.values(), key=lambda run: run["final"]["heldout"]["mean"])
        section.finding = f"The held-out score of {best['config']['tag']} is {with_interval(best['final']['heldout'])}."
        section.paragraph("No run here trained on a population.")
        return section
    shown = dict(list(curves.items())[:_MOST_CURVES])
    section.finding = scaling.finding(next(iter(curves.values())))
    section.plot(plots.scaling_curve(shown), "Held-out and training scores against the number of training markets")
    if len(curves) > 1:
        section.paragraph(
            f"These runs have {len(curves)} different settings, which are not pooled. The finding is about the first. "
            + f"The first {len(shown)} are shown here, and every run is in the table below."
            * (len(shown) < len(curves))
        )
    for label, points in shown.items():
        if len(curves) > 1:
            section.heading(label)
        section.table(*scaling.scaling_table(points))
        section.paragraph(f"{scaling.interval_note(points)} The gap is the training score less the held-out one.")
    return section


def _sweep(summary: dict[str, Any]) -> _Section:
    from phantom_market.results import plots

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
    from phantom_market.results import plots

    section = _Section("Learning")
    section.plot(plots.learning_curves(curves_by_size(folder.runs.values())), "Held-out score against steps")
    return section


def _benchmark(document: dict[str, Any]) -> _Section:
    from phantom_market.results import plots

    section, tables = _Section("As agents arrive", robustness.finding(document)), robustness.tables(document)
    section.plot(plots.benchmark_curves(document, "score"), "Each tier's score against the agents' share")
    section.table(*tables.pop("Score"))
    section.plot(plots.benchmark_curves(document, "revenue"), "Each tier's revenue against the agents' share")
    for title, table in tables.items():
        section.heading(title)
        section.paragraph(
            "Robust training adds the adversary, which mostly just adds its radius to alpha. "
            "All alphas is one policy trained over every share."
        )
        section.plot(plots.robust_effects(document), "Paired effects of robust training against the agents' share")
        section.table(*table)
    section.paragraph(document["note"])
    section.command(_command("benchmark", document))
    return section


def _search(summary: dict[str, Any]) -> _Section:
    from phantom_market.results import plots

    section = _Section("Which settings mattered?", importance.finding(summary))
    section.paragraph(summary["about"])
    if summary["best"]:
        section.plot(plots.search_trials(summary), "Each finished trial's result against each setting")
    section.table(*importance.trials_table(summary), last="words")
    section.command(_command("search", summary))
    return section


def _evaluation(document: dict[str, Any]) -> _Section:
    from phantom_market.results import plots

    name = Path(document["policy"]).name
    section = _Section(
        f"Evaluation of {name}", f"{name} scores {with_interval(document['score'])} on {document['on']}."
    )
    if cells := document.get("vary"):
        if len(cells[0]["set"]) <= 2:
            section.plot(plots.varied_scores(document), "The score as fields of the market vary")
        else:
            section.table(
                ["with", "score"], [[importance.described(c["set"]), with_interval(c["score"])] for c in cells]
            )
    if "trace" in document:
        section.plot(plots.episode(document), "One episode's prices beside the oracle's")
    section.paragraph(document["note"])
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
        section.paragraph(f"Some held-out scores are on: {'; '.join(sorted(unusual))}.")
    section.paragraph(f"Each run has one seed. {ONE_SEED_NOTE}")
    return section


def _command(name: str, document: dict[str, Any]) -> str:
    return as_command(
        name, {key: value for key, value in document["options"].items() if key != "kernels" and value is not False}
    )
