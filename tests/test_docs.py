"""The manual, followed as a reader would: its links resolve, its commands parse, and its quick examples run.

A page's blocks run in order, in one folder. Training and evaluating are shrunk, so the output that a page shows
is compared without its numbers.
"""

import functools
import importlib.util
import json
import os
import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, TINY, WORLD

import phantom_market as pm
from benchmarks.__main__ import GROUPS
from phantom_market.cli import commands, help, main
from phantom_market.cli.parser import parse
from phantom_market.common.options import as_flags, check_options

PAGES = [str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
BRIEF_FMQ = {"offline_steps": 10, "online_steps": 10}
# These take minutes, or need a cluster, an accelerator or data from elsewhere. So they are only parsed.
LONG = re.compile(
    r"^phantom (sweep|benchmark|search|submit|job|compete|stress) |--sellers|--rivals|failures\.json"
    r"|report runs/(scaling|arms)|--population (dynamic|moving)|--money_trend|--algo dqn"
    r"|train .*--population wide|--steps 1|--tracker|--platform|--coordinator|dominicks|^train\.train\(",
    re.MULTILINE,
)
OTHER_PROGRAMS = {"pip", "python3", ".", "export", "tensorboard", "sleep", "./export-sales", "done"}


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_in(script):
    """The words of each command, with loops unrolled."""
    script = re.sub(
        r"for \w+ in \$\(seq (\d+)\); do\n(.*?)done", lambda loop: loop[2] * int(loop[1]), script, flags=re.S
    )
    for line in script.splitlines():
        for part in re.split(r"&&|; | > \S+", re.sub(r"(^|\s)#.*", "", line)):
            words = shlex.split(
                re.sub(r'^\s*(until |do |[\d* ]{9,}|\w+="[^"]*"|[A-Z_]+=\S+)?\s*(\.venv/bin/)?', "", part)
            )
            if words:
                yield ["phantom", "train", *words[2:]] if words[:2] == ["python", "train.py"] else words


def assert_parses(words):
    program, *rest = words
    if program == "phantom" and "--help" not in rest:
        name = next(name for name in commands.COMMANDS if name.split() == rest[: len(name.split())])
        command, rest = commands.COMMANDS[name](), rest[len(name.split()) :]
        if command.takes_rest:
            assert_parses(["phantom", *rest[rest.index("--") + 1 :]])
            rest = rest[: rest.index("--")]
        check_options(parse(name, "", command, rest)[1], command.options)
    elif program == "make":
        assert re.search(rf"^{rest[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), words
        assert {group for word in rest if word.startswith("ONLY=") for group in word[5:].split()} <= GROUPS.keys()
    elif program == "python":
        assert importlib.util.find_spec(rest[1]) if rest[0] == "-m" else (ROOT / rest[0].removeprefix("../")).is_file()
    else:
        assert program in {"phantom", "cd", "mkdir", *OTHER_PROGRAMS}, words


def smaller(command, *rest):
    """The options that make a command quick."""
    if command == "train" and "fmq" in rest:
        return TINY | BRIEF_FMQ
    if command == "train":
        return TINY | ({"steps": 2560} if {"shops.json", "behaviour.json"} & set(rest) else {})
    if command == "collect":
        return WORLD | {"episodes": 20}
    if command != "evaluate":
        return {}
    if rest[0].endswith(".pkl"):  # A stored run has its own sizes.
        return {"n_markets": 32} if "fmq" in rest[0] else {}
    if "--markets" in rest:
        return WORLD
    # At its usual size, the pretrained policy shares its programs with tests/test_wide_policies.py.
    return {"n_markets": 32, "episodes": 1}


def run(words, monkeypatch):
    program, *rest = words
    if program == "phantom":
        assert main(rest + as_flags(smaller(*rest))) == 0, words
    elif program == "python":
        monkeypatch.setattr(sys, "argv", rest)
        with pytest.raises(SystemExit, match=r"^(0|None)?$"):
            runpy.run_path(rest[0], run_name="__main__")
            sys.exit()
    elif program in ("mkdir", "cd"):
        {"mkdir": os.mkdir, "cd": monkeypatch.chdir}[program](*rest)


def without_numbers(text):
    return re.sub(r"[-+]?\d[\d,.]*\d|[-+]?\d", "0", " ".join(text.split()))


@pytest.fixture
def follow(capsys, monkeypatch):
    """Follows a page in what looks like a clone, and returns the variables of its Python, and all that was printed."""
    for name in ("examples", "analysis", "runs/published"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(ROOT / name)
    for module in ("retail.ledger.use", "shop.pricing.pricer"):  # The pages' figures are checked for one draw.
        monkeypatch.setattr(f"phantom_market.{module}.random_seed", lambda: 0)
    for name, sizes in {"train": WORLD, "evaluate": WORLD, "FMQ": {"smoke": True, **BRIEF_FMQ}}.items():
        monkeypatch.setattr(pm, name, functools.partial(getattr(pm, name), **sizes), raising=False)
    for name in ("MarketEnv", "make_market", "sample_markets"):
        monkeypatch.setattr(
            pm, name, functools.partial(getattr(pm, name), n_products=WORLD["n_products"]), raising=False
        )

    def followed(page):
        scope, printed = {}, ""
        for language, text in blocks(page):
            if language == "sh":
                for words in commands_in(text):
                    assert_parses(words)
                    if not LONG.search(shlex.join(words)):
                        run(words, monkeypatch)
            elif language == "python" and (file := re.match(r"# (\w+\.py)\n", text)):
                Path(file[1]).write_text(text)
            elif language == "python":
                code = compile(text, page, "exec")
                if not LONG.search(text):
                    exec(code, scope)
            elif language in ("toml", "json"):
                {"toml": tomllib, "json": json}[language].loads(text)
            printed += capsys.readouterr().out
            for shown in text.split("...") if language == "text" else ():
                assert without_numbers(shown).rstrip(".") in without_numbers(printed)
        return scope, printed

    return followed


CHECKED_CLOSELY = ["README.md", "docs/tutorial-shop.md", "docs/tutorial-research.md", "docs/own-data.md"]
# Each runs in the worker of the tests that it shares programs with, so that those are traced once.
SLOW = {"docs/dynamic.md": "planner", "docs/fmq.md": "fmq", "docs/wide.md": "pretrained"}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page not in [*CHECKED_CLOSELY, *SLOW]])
def test_a_pages_examples_run(page, follow):
    follow(page)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=pytest.mark.xdist_group(group)) for page, group in SLOW.items()]
)
def test_a_slow_pages_examples_run(page, follow):
    follow(page)


def test_the_readme(follow):
    scope, _ = follow("README.md")
    assert scope["pricer"].prices == pytest.approx(scope["best"], rel=0.15)


def test_the_shops_tutorial_proves_a_gain_whose_interval_covers_the_true_one(follow):
    _, printed = follow("docs/tutorial-shop.md")
    found, truth = pm.review("sales.csv"), float(printed.split()[-1].rstrip("%.")) / 100
    assert (found["lists"], found["periods"], found["control"]["unit"]) == (13, 13, "store")
    assert 0 < found["gain"]["profit"]["ci95"][0] < truth < found["gain"]["profit"]["ci95"][1]
    assert found["gain"]["profit"]["mean"] == pytest.approx(truth, abs=0.03)


def test_the_researchers_tutorial_reports_the_run_with_its_part(follow):
    follow("docs/tutorial-research.md")
    assert all(
        words in Path("budget_runs/report.html").read_text()
        for words in ("second", "--parts budget:Budget", "Evaluation of")
    )


def test_from_a_sales_file_to_a_report(follow):
    _, said = follow("docs/own-data.md")
    page = Path("runs/shops/report.html").read_text()
    for words in ("log-log regression", "the best flat margin", "only an experiment"):
        assert words in page
        assert words in said
    sales, evaluation = pl.read_csv("sales.csv"), json.loads(Path("runs/shops/evaluation.json").read_text())
    assert evaluation["revenue"] == pytest.approx(np.dot(sales["price"], sales["units"]) / 52 / 20, rel=0.3)


def test_commands_in_running_text_and_in_the_help_parse():
    prose = "".join(re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL) for page in PAGES)
    inline = re.findall(r"`((?:[A-Z_]+=\S+ )?(?:phantom \w+ [-\w]|make |python )[^`]*)`", prose)
    lines = [line for line in inline if not re.search(r"<|[A-Z]{3}( |$)|fit \w+$", line)]
    lines += [line for examples in help.EXAMPLES.values() for line in examples]
    lines += [text for page in PAGES for language, text in blocks(page) if language == "crontab"]
    assert len(lines) > 40
    for words in commands_in("\n".join(lines)):
        assert_parses(words)


def test_every_flag_that_a_page_names_exists():
    known = {"help", "config", "no_NAME", "rival_speed", "rival_speed_range", "resolution"}
    known |= {name for make in commands.COMMANDS.values() for name in make().options}
    for page in PAGES:
        prose = re.sub(r"```.*?```|XLA_FLAGS=\S+", "", (ROOT / page).read_text(), flags=re.DOTALL)
        flags = set(re.findall(r"(?<![\w-])--([a-z]\w+)", prose))
        assert {flag for flag in flags if not {flag, flag.removeprefix("no_")} & known} == set(), page


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.is_file(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL), re.MULTILINE
            )
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_the_readme_leads_to_every_page_and_the_version_is_the_same_everywhere():
    assert [page for page in PAGES if f"]({page})" not in (ROOT / "README.md").read_text()] == ["README.md"]
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == pm.__version__
    assert f"\nversion: {pm.__version__}\n" in (ROOT / "CITATION.cff").read_text()
