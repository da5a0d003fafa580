import inspect
import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, contents, phantom

import phantom_market
from phantom_market.cli import commands, main
from phantom_market.cli.parser import parse
from phantom_market.common.options import as_command, check_options
from phantom_market.market.runtime.accelerators import has_plugin

BAD = {
    "train --alpha 1.5": "--alpha is 1.5, but it must be a number from 0 to 1",
    "train --alpha -0.1": "--alpha is -0.1",
    "train --steps nan": "--steps is 'nan'",
    "train --steps 1.5": "whole number",
    "train --learning_rate inf": "--learning_rate is 'inf'",
    "train --n_market 5": "Did you mean --n_markets",
    "train --mode scalling": "Did you mean scaling",
    "train --mode test:cheap": "test:premium",
    "train --mode single --n_markets 5": "has one market",
    "train --steps": "has no value",
    "train 5": "belongs to no flag",
    "train --tag ../out": "no slash",
    "train --tag old": "--resume to go on",
    "train --resume": "needs a tag",
    "train --config absent.toml": "does not exist",
    "train --config runs/old.pkl": "not valid TOML",
    "train --out runs/old.json": "is a file",
    "train --n_markets 1000001": "1 to 1,000,000",
    "train --n_products 1001": "1 to 1,000",
    "train --n_sessions 100001": "1 to 100,000",
    "train --n_markets 1e6 --n_products 1000 --num_envs 1e7": "GiB of memory",
    "train --num_envs 100 --batch_size 7 --num_minibatches 3": "Use --batch_size 100",
    "train --num_envs 7 --devices 2": "Use --num_envs 8",
    "train --price_high 30": "Pin --price_low too",
    "train --alpha_range 0.5,0.1": "lower one first",
    "train --valuation 1,2 --popularity 1,2,3": "must agree",
    "train --algo sac": "ppo, a2c, dqn, qtable, fmq",
    "train --network lstm": "shared, mlp, attention",
    "train --algo dqn --action continuous": "Use --action levels or uniform",
    "train --algo qtable --hidden 8": "would ignore it",
    "train --epsilon_end 0.1": "--algo dqn or qtable",
    "train --algo qtable --bins 1000": "Lower --bins",
    "train --algo dqn --buffer_size 1e9": "Lower --buffer_size",
    "train --algo fmq": "needs --dataset",
    "train --target_kl 0.01 --anneal_lr": "only one",
    "train --coordinator 127.0.0.1:1": "--num_processes",
    "train --init_from runs/old.pkl": "not a pickle",
    "evaluate baseline:oracle": "static, informed",
    "evaluate baseline:static --markets premum": "Did you mean premium",
    "evaluate baseline:static --vary aplha=0": "Did you mean alpha",
    "evaluate baseline:static --vary alpha=0,2": "alpha in --vary is 2",
    "evaluate baseline:static --selector beam": "only a policy of fmq",
    "evaluate runs/old.pkl": "not a pickle",
    "sweep --seeds 0,0": "repeated",
    "sweep --address 127.0.0.1:1": "Add --executor ray",
    "benchmark --tiers ppo,magic": "static, informed, surge",
    "benchmark --tiers static,ppo --bins 3": "no tier",
    "search --kind everything": "ppo_calibration",
    "collect baseline:surge --episodes 1e6": "2 GiB",
    "simulate --price 500": "within the bounds",
    "simulate --out runs/old.json": "--overwrite",
    "report absent": "not a folder",
    "submit --sync_jax -- train": "Add --num_nodes",
    "submit -- train --alpha 2": "--alpha is 2",
    "trian": "Did you mean train",
    "fit sale x": "Did you mean fit sales",
}


@pytest.fixture
def earlier_run():
    Path("runs").mkdir()
    Path("runs/old.json").write_text("{}")
    Path("runs/old.pkl").write_text("[not")
    before = contents(".")
    yield
    assert contents(".") == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *BAD.items(),
        ("train --mode single --valuation 1 --n_products 3 --n_sessions 30", "nobody buys"),
        ("train --devices 99", "this host has at most 64"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(line, message, earlier_run, capsys):
    assert main(line.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


@pytest.mark.process
def test_help_and_bad_input_never_import_jax(earlier_run):
    code = """
import contextlib, json, sys
from phantom_market.cli import commands
from phantom_market.cli import main
for line in [*json.loads(sys.argv[1]), *(name + " --help" for name in commands.COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main(line.split())
    assert not {"jax", "brax", "ray"} & sys.modules.keys(), line
"""
    done = subprocess.run([sys.executable, "-c", code, json.dumps(list(BAD))], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    assert done.stdout.count("usage: phantom") == len(commands.COMMANDS)


@pytest.mark.process
@pytest.mark.skipif(has_plugin("gpu"), reason="JAX's GPU plugin is installed here")
def test_a_platform_that_is_not_there_names_its_extra():
    done = phantom("train", "--platform", "gpu")
    assert (done.returncode, '".[cuda]"' in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not Path("runs").exists()


def test_a_missing_extra_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert main(["train", "--tracker", "wandb"]) == 2
    assert 'pip install ".[wandb]"' in capsys.readouterr().err


def parsed(words):
    command = commands.COMMANDS["train"]()
    return check_options(parse("train", "", command, words)[1], command.options)


def test_spellings_counts_switches_and_the_config_file():
    Path("c.toml").write_text("\ufeffsteps = 5\nn-markets = 7\nhidden = [8, 8]\nanneal_lr = true\n")
    words = (
        "--config c.toml --steps 3e6 --num-envs 1_024 --no-anneal-lr --smoke --normalize_advantage "
        "false --margin_floor -1"
    )
    assert parsed(words.split()) == {
        "steps": 3_000_000,
        "n_markets": 7,
        "hidden": (8, 8),
        "anneal_lr": False,
        "num_envs": 1024,
        "smoke": True,
        "normalize_advantage": False,
        "margin_floor": -1,
    }


def test_a_printed_command_gives_back_its_options():
    options = {
        "tag": "-a $(b) 'c'",
        "valuation": (1.5, 2.0),
        "anneal_lr": False,
        "eval_with": {"alpha": 0.6, "valuation": (3.0, 4.0)},
    }
    assert parsed(shlex.split(as_command("train", options))[2:]) == options


@pytest.mark.process
def test_json_is_alone_on_standard_output():
    done = phantom("evaluate", "baseline:static", "--markets", "clean", "--episode_length", 2, "--json")
    assert json.loads(done.stdout)["markets"][0]["oracle"] == pytest.approx(344.94, rel=5e-3)


def test_every_public_name_loads_and_is_in_the_stub():
    stub = (ROOT / "src/phantom_market/__init__.pyi").read_text()
    for name in set(dir(phantom_market)) - {"__version__"}:
        assert getattr(phantom_market, name).__doc__
        assert f"{name} as {name}" in stub


@pytest.mark.process
def test_the_entry_points_of_a_checkout():
    code = (
        "import compat, env, randomize, brax.envs as e, jax; print(type(e.get_environment('phantom')) is env.MarketEnv"
    )
    code += ", jax.device_put_replicated(1.0, jax.devices()).shape, randomize.sample_markets(2).alpha.shape)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "True (1,) (2,)\n"


@pytest.mark.process
def test_the_wheel_holds_the_package_and_its_data():
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True)
    names = zipfile.ZipFile(next(Path().glob("*.whl"))).namelist()
    assert {
        "phantom_market/py.typed",
        "phantom_market/lab/studies/shipped_spaces/train.toml",
        "phantom_market/lab/report.html.j2",
        "phantom_market/retail/pages/price_page.html.j2",
        *(f"phantom_market/shop/pretrained{kind}.pkl" for kind in ("", "_dynamic", "_wide")),
    } <= set(names)
    assert all(name.startswith("phantom_market") for name in names)


def test_help_and_the_reference_cover_the_python_names():
    parameters = inspect.signature(phantom_market.train).parameters
    assert (parameters["seed"].default, parameters["selector"].kind.name) == (0, "KEYWORD_ONLY")
    assert "robust_radius: how far the adversary" in phantom_market.train.__doc__
    reference = (ROOT / "docs/python.md").read_text()
    assert [name for name in dir(phantom_market) if f"`{name}" not in reference] == []


def test_help_shows_the_most_used_flags_and_help_all_shows_every_one(capsys):
    def flags(*words):
        with pytest.raises(SystemExit):
            main(["train", *words])
        return set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE))

    assert {"smoke", "population", "algo", "resume"} < flags("--help")
    assert len(flags("--help")) < 25
    assert flags("--parts", "examples.rival:Rival", "--help") - flags("--help") >= {"rival_speed"}
    assert commands.COMMANDS["train"]().options.keys() - flags("--help", "all") == {"kernels", "believed_kernels"}
    assert main(["--help"]) == 0
    assert sorted(re.findall(r"^  (\w+(?: \w+)?)  ", capsys.readouterr().out, re.MULTILINE)) == sorted(
        commands.COMMANDS
    )


def test_the_examples_use_only_public_names():
    for path in ROOT.glob("examples/*.py"):
        assert not re.search(r"phantom_market\.|from phantom_market", path.read_text()), path
