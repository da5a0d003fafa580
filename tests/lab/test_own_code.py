"""A user's own policy, network, learner and population, and that no stored file imports them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import ROOT, TINY, WORLD, contents, same, strict_json

import phantom_market as pm
from examples.learner import Reinforce
from examples.network import Gated
from examples.population import unlike_products
from examples.rival import Rival
from phantom_market.cli import main
from phantom_market.cli.config_files import read_config
from phantom_market.lab.report import repeat_command
from phantom_market.shop import layout
from phantom_market.shop.policy_files import read_policy_file, write_pickle

OWN = {
    "parts": "examples.rival:Rival",
    "population": "examples.population:unlike_products",
    "network": "examples.network:Gated",
    "algo": "examples.learner:Reinforce",
}
OWN_FLAGS = [word for name, value in OWN.items() for word in (f"--{name}", value)]
pytestmark = pytest.mark.xdist_group("own code")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("own")
    objects = {"parts": Rival, "population": unlike_products, "network": Gated, "algo": Reinforce}
    pm.train(**TINY, **objects, noise=0.4, learning_rate=0.02, hidden=16, rival_pull=1, tag="own", out=out)
    return out


@pytest.fixture
def runs(trained):
    return Path(shutil.copytree(trained, "runs"))


def test_the_examples_train_together_and_score_the_same_when_named_again(runs, capsys):
    run = pm.load_run(runs / "own.json")
    stored = {name: run["config"][name] for name in (*OWN, "noise", "rival_pull", "rival_speed_range")}
    assert stored == OWN | {"parts": [OWN["parts"]], "noise": 0.4, "rival_pull": 1, "rival_speed_range": [0.05, 0.5]}
    assert run["final"]["heldout"]["mean"] > run["final"]["static"]["mean"] + 0.2
    assert main(["evaluate", "runs/own.pkl", *OWN_FLAGS, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"] == run["final"]["heldout"]
    policy = pm.load_policy("runs/own.pkl", network=Gated, algo=OWN["algo"])
    assert policy(np.zeros((2, 15 * 5 + 16))).shape == (2, 5)
    assert b"phantom_market" not in Path("runs/own.pkl").read_bytes()


def test_they_resume_and_repeat(runs):
    assert main(["train", "--tag", "own", "--resume", "--steps", "81920", "--noise", "0.4", *OWN_FLAGS]) == 0
    assert read_policy_file("runs/own.pkl")["learner"]["state"]["0"]["count"] == 81_920 // 128
    words = shlex.split(repeat_command(pm.load_run("runs/own.json"), "runs/own.json"))[1:]
    assert main([*words, "--tag", "again", "--steps", "40960"]) == 0
    assert strict_json("runs/again.json")["log"][-1]["score"] == strict_json("runs/own.json")["log"][1]["score"]
    with pytest.raises(pm.InputError, match=r"--parts is none, but the run 'own' has examples.rival:Rival"):
        pm.train(tag="own", resume=True, steps=1e5, **OWN | {"parts": "none"})


@pytest.mark.parametrize("option", OWN)
def test_nothing_stored_imports_what_it_names(runs, option, capsys):
    Path("trap.py").write_text("open('it ran', 'w').close()\n")
    value = ["trap:Thing"] if option == "parts" else "trap:Thing"
    for path in [*runs.rglob("*.pkl")]:
        record = read_policy_file(path)
        write_pickle(path, record | {"config": record["config"] | {option: value}})
    run = strict_json("runs/own.json")
    run["config"] |= {option: value, "quiet": True}
    for tag in ("own", "scaling_n1_s0"):
        Path(f"runs/{tag}.json").write_text(json.dumps(run))
    Path("study").mkdir()
    Path("study/summary.json").write_text(json.dumps({"kind": "sweep", "options": {option: value, "tag": "scaling"}}))
    before, others = contents("."), [word for name in OWN if name != option for word in (f"--{name}", OWN[name])]
    commands = [
        "evaluate runs/own.pkl",
        "collect runs/own.pkl",
        "train --config runs/own.json",
        "train --tag own --resume",
    ]
    commands += ["sweep", "sweep --out study"]
    if option in ("network", "algo"):
        commands.append("train --init_from own")
    for command in commands:
        assert main([*command.split(), *others]) == 2, command
        assert f"add --{option} trap:Thing" in capsys.readouterr().err, command
    with pytest.raises(pm.InputError, match="name it again"):
        pm.load_policy("runs/own.pkl")
    assert f"--{option} trap:Thing" in pm.report("runs", out="page.html").read_text()
    assert (contents("."), Path("it ran").exists()) == (before, False)


def test_other_stored_files_import_nothing_either():
    Path("trap.py").write_text("open('it ran', 'w').close()\n")
    Path("trap.toml").write_text('[parameters]\ntier = ["trap:f"]\n')
    Path("nested.json").write_text(json.dumps({"config": {"against": [["baseline:surge,trap:f"]]}}))
    Path("space.json").write_text(json.dumps({"config": {"space": "trap.toml", "run_cap": 0}}))
    journal = Path(shutil.copytree(ROOT / "tests/fixtures/format1/studies/search", "search"), "study.journal")
    journal.write_text(journal.read_text().replace('{"alpha":[0.5]}', '{"parts":["trap:f"]}'))
    for line in ("evaluate baseline:static --config nested.json", "search --config space.json", "search --out search"):
        assert main(line.split()) == 2
    assert not Path("it ran").exists()
    assert "space" not in read_config("space.json", {})
    Path("mine.json").write_text('{"against": "baseline:surge"}')
    assert read_config("mine.json", {}) == {"against": "baseline:surge"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --parts nowhere:X", "nowhere cannot be imported: ModuleNotFoundError.*PYTHONPATH"),
        ("train --parts torn:X", r"torn cannot be imported: ZeroDivisionError.*\(torn.py, line 2\)"),
        ("train --parts examples/rival.py:Rival", "write examples.rival:Rival"),
        ("train --parts examples.rival", "must be module:name"),
        ("train --parts examples.rival:Rivl", "has no Rivl. Did you mean Rival"),
        ("train --parts examples.network:Gated", "the class Gated, but it must be a subclass of phantom_market.Part"),
        ("train --parts examples.rival:Rival --rival_speed 2", "--rival_speed is 2"),
        ("train --rival_speed 0.5", "If a part or learner of yours has it"),
        ("train --demand probit", "one of: normal, elastic, logit"),
        ("train --network examples.rival:Rival", "must be a Flax module class with the attributes hidden"),
        ("train --algo examples.network:Gated", "must be a subclass of phantom_market.Learner"),
        ("train --algo examples.learner:Reinforce --gae_lambda 1", "would ignore it"),
        ("train --population math:pi", "of type float, but it must be a function"),
        ("train --population math:sqrt", r"raised TypeError.*\(rng, n_products\)"),
        (f"train --population {OWN['population']} --alpha_range 0,1", "would ignore them"),
        ("evaluate math:pi", "of type float, but it must be a subclass of phantom_market.Policy"),
        ("evaluate baseline:static --network examples.network:Gated", "no policy here was trained with it"),
        ("benchmark --tiers static,examples.rival:Rival", "the class Rival, but it must be"),
    ],
)
def test_code_that_cannot_be_used_gets_one_message(line, message, capsys):
    Path("torn.py").write_text("\n1 / 0\n")
    assert main(line.split()) == 2
    error = capsys.readouterr().err
    assert (bool(re.search(message, error)), error.count("\n")) == (True, 1), error


class Forgetful(pm.Policy):
    def act(self, settings, memory, view, key):
        return jnp.zeros(3)


class Growing(pm.Policy):
    def act(self, settings, memory, view, key):
        return jnp.zeros(3), view.prices


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda obs: obs, r"<lambda> returned array\(61,\) as its action.*shape \(3,\), from -1 to 1"),
        (lambda obs: None, "returned None as its action"),
        (lambda obs: np.tanh(obs[:3]), "raised TracerArrayConversionError.*pure JAX function"),
        (lambda obs: jnp.log(obs[:3] - 9), "<lambda> returned NaN in 1 of"),
        (Forgetful, r"Forgetful returned array\(3,\), and no pair"),
        (Growing(), r"starts with the memory \(\), but act returned array\(3,\)"),
    ],
)
def test_a_policy_of_the_wrong_shape_or_with_nan_is_named(policy, message):
    with pytest.raises(pm.InputError, match=message):
        pm.evaluate(policy, **WORLD, markets="single", episodes=1)


def test_actions_far_outside_their_range_are_clipped_with_a_warning(capsys):
    class Constant(pm.Policy):
        action: float

        def act(self, settings, memory, view, key):
            return jnp.full(3, self.action), memory

    def played(value, **options):
        result = pm.evaluate(Constant(value), **WORLD, **options, markets="single", episodes=1)
        return result["score"], capsys.readouterr().err

    (score, quiet), (clipped, warning) = played(1.5), played(45.0)
    assert (score, quiet) == (clipped, "")
    assert "In 100.0% of its steps, the policy Constant gave an action far outside -1 to 1" in warning
    with pytest.raises(pm.InputError, match=r"returned NaN.*from 0 to 8"):  # As a level, it would round to 0.
        played(np.nan, action="levels")


def test_a_network_or_learner_of_the_wrong_shape_is_refused_before_anything_is_written():
    class Flat(Gated):
        @nn.compact
        def __call__(self, products, shop):
            return nn.Dense(self.outputs)(shop)

    class Idle(pm.Learner):
        def train(self, context):
            pass

    for options, message in [
        ({"network": Flat}, r"gave array\(2,\) where \(3, 2\) was"),
        ({"algo": Idle}, "has no act"),
    ]:
        with pytest.raises(pm.InputError, match=message):
            pm.train(**TINY, **options)
    assert not Path("runs").exists()
    with pytest.raises(pm.RunFailed, match="returned at step 0 of 40,960"):
        pm.train(**TINY, algo=type("Idle", (Idle,), {"act": lambda *_: 0}))


def test_the_example_policy_is_a_tier_and_beats_static_prices():
    result = pm.benchmark(**WORLD, tiers="static,examples.policy:SellThrough", alpha_values=0.3, seeds=0, episodes=1)
    static, own = result["rows"]
    assert (own["tier"], own["score"] > static["score"] + 0.2) == ("examples.policy:SellThrough", True)
    assert "examples.policy:SellThrough" in pm.report("runs/benchmark").read_text()


def test_a_sampler_nests_keeps_the_splits_apart_and_must_use_its_rng():
    def draw(n, seed=0, split="train", **pins):
        return pm.sample_markets(n, seed, split, population=unlike_products, **pins)

    assert same(draw(3), draw(8).take(slice(3)))
    assert same(draw(3, 0, "heldout"), draw(3, 5, "heldout"))
    assert len({float(draw(1, *where).alpha[0]) for where in [(0,), (1,), (0, "validation"), (0, "heldout")]}) == 4
    assert draw(2, alpha=0.5, n_products=4).alpha.tolist() == [0.5, 0.5]
    for sampler, message in [
        (lambda rng, n: {"alpha": np.random.random()}, "Draw only from its argument rng"),
        (lambda rng, n: {"alpha": 2}, "Market 0 of the population .*<lambda>: alpha is 2"),
        (lambda rng, n: [1], "returned list"),
    ]:
        with pytest.raises(pm.InputError, match=message):
            pm.sample_markets(2, population=sampler)


def test_markets_in_memory_are_as_good_as_their_file_and_policies_are_seeds(capsys):
    markets, options = pm.sample_markets(20, n_products=3), {**TINY, "algo": "qtable", "steps": 5120}
    runs = [
        pm.train(**options, markets=source, seed=seed)
        for source, seed in [(markets, 0), (pm.save_markets(markets, "m.json"), 0), (markets, 1)]
    ]
    assert runs[0]["final"]["scores"] == runs[1]["final"]["scores"]
    assert (runs[0]["config"]["tag"], runs[0]["config"]["n_markets"]) == ("smoke_qtable_memory_n14_s0", 14)
    with pytest.raises(pm.InputError, match="Pass markets= again"):
        pm.train(tag=runs[0]["config"]["tag"], resume=True, steps=1e4)

    seeds = [f"runs/{run['config']['tag']}.pkl" for run in runs[::2]]
    capsys.readouterr()
    assert main(["evaluate", *seeds, "--against", "baseline:static", "--json"]) == 0
    both, means = json.loads(capsys.readouterr().out), [run["final"]["heldout"]["mean"] for run in runs[::2]]
    assert [seed["score"] for seed in both["seeds"]] == pytest.approx(means)
    assert both["against"]["difference"]["mean"] == pytest.approx(np.mean(means) - runs[0]["final"]["static"]["mean"])
    assert "over the 2 policies" in both["note"]
    assert pm.evaluate(seeds, markets=markets)["score"] == pm.evaluate(",".join(seeds), markets="m.json")["score"]
    for policies, message in [([seeds[0]] * 2, "given twice"), ([seeds[0], "baseline:static"], "must share theirs")]:
        with pytest.raises(pm.InputError, match=message):
            pm.evaluate(policies)


def test_no_two_observation_versions_share_a_size():
    sizes = [one.size(n) for one in layout.LAYOUTS.values() for n in range(1, 1001)]
    assert len(set(sizes)) == len(sizes)


ADDED = {
    "market/parts/line.py": """
from phantom_market.common.arrays import namespace
from phantom_market.common.rules import POSITIVE
from phantom_market.market.parts.base import BuiltIn, Curve, Field
class Line(BuiltIn, Curve):
    name, fields = "line", {"choke": Field(100.0, POSITIVE, "the price at which nobody buys")}
    def people(self, market, prices):
        return namespace(prices).clip(1 - prices / market.choke, 0, 1)
""",
    "market/parts/sale.py": """
from phantom_market.common.rules import SHARE
from phantom_market.market.parts.base import BuiltIn, Field
class Away(BuiltIn):
    fields = {"away": Field(0.0, SHARE, "share of people who are away")}
    def willing(self, market, state, prices, willing):
        return willing._replace(person=willing.person * (1 - market.away))
""",
    "lab/policies/baselines/top.py": """
from phantom_market.lab.policies.base import Policy
class Top(Policy):
    def act(self, settings, memory, view, key):
        return 0 * view.prices + 1, memory
""",
    "lab/learners/still.py": """
from phantom_market.common.rules import Number
from phantom_market.lab.learners.base import Learner
from phantom_market.common.options import Option
class Still(Learner):
    options = {"lean": Option(Number(-1, 1), "its one action", 0.0)}
    def act(self, spec, params, obs, key):
        return 0 * spec.layout.split(obs)[0][..., 0] + spec.lean
    def train(self, context):
        context.run_rounds(context.environment(), lambda carry, key, progress: (carry, {}), {})
""",
}
REGISTERED = {
    "market/parts/__init__.py": ("_KINDS = (", "Line, Away,", "from .line import Line\nfrom .sale import Away\n"),
    "lab/policies/baselines/__init__.py": ("BASELINES = {", '"top": ("top", "Top"),', ""),
    "lab/learners/__init__.py": ('"apg": APG', ', "still": Still', "from .still import Still\n"),
}


@pytest.mark.process
def test_a_curve_part_baseline_or_learner_is_one_file_and_one_entry():
    package = Path(shutil.copytree(ROOT / "src/phantom_market", "phantom_market"))
    for name, text in ADDED.items():
        (package / name).write_text(text)
    for name, (after, entry, imports) in REGISTERED.items():
        text = (package / name).read_text().replace(after, after + entry)
        (package / name).write_text(text.replace("import annotations\n", f"import annotations\n{imports}"))
    code = f"""
import sys
import phantom_market as pm
from phantom_market.cli import main
assert main(["train", "--away", "2"]) == main(["train", "--lean", "1"]) == 2 and "jax" not in sys.modules
assert type(pm.sample_markets(2)) is pm.Market  # A market pays nothing for what it does not use.
shop = dict(demand="line", choke=80, away=0.5, alpha=0, robust_radius=0)
pm.train(**{TINY}, **shop, algo="still", lean=1, steps=128, tag="r")
result = pm.evaluate("runs/r.pkl", against="baseline:top")
assert result["against"]["difference"]["mean"] == 0
assert abs(pm.MarketEnv(pm.make_market(**shop, lambda_coi=0)).oracle().prices[0] - 45) < 0.2
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
