"""`compete`, its check for collusion, the Q-learners, and training among other sellers."""

import json
import shutil
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, in_process

import phantom_market as pm
from phantom_market.lab.compete import q_learners
from phantom_market.lab.compete.figures import Late, _mean_gain
from phantom_market.lab.compete.verdict import STEPS, Deviation, judged
from phantom_market.lab.learners.marketplace_env import MarketplacesEnv
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.training.inputs import named_files
from phantom_market.market.envs.batched import make_shard
from phantom_market.market.populations.named import named_fields
from phantom_market.market.populations.solved import solve
from phantom_market.shop.outcomes import visitor_outcomes

pytestmark = pytest.mark.xdist_group("compete")

BUYERS = 10_000 * float(visitor_outcomes(pm.Settings()).means[1, 2])
NASH, JOINT = 1.4729, 1.925
# One set of parts and sizes, so that the yardsticks are compiled once.
DUOPOLY = {"markets": "calvano", "delegated_share": 0, "episodes": 8, "episode_length": 30}


def profit(own, theirs):
    return (own - 1) * np.exp(4 * (2 - own)) / (1 + np.exp(4 * (2 - own)) + np.exp(4 * (2 - theirs)))


def test_best_replies_end_at_the_nash_price_and_show_no_punishment(capsys):
    words = ["compete", "baseline:informed", "baseline:informed", "--start_price", 2.2, "--deviate"]
    words += [f"--{name}={value}" for name, value in DUOPOLY.items()]
    words += ["--vary", "delegated_share=1", "--vary", "first_offer_share=0.3,1", "--agent_sensitivity", 60]
    done = in_process(capsys, *words, "--out", "found.json", "--plot", "found.png")
    found = json.loads(Path("found.json").read_text())
    assert [found[name] for name in ("nash_price", "price", "joint_price")] == pytest.approx([NASH, NASH, JOINT], 2e-3)
    assert abs(found["profit_gain"]["mean"]) < 0.02
    assert found["sellers"][0]["profit"] == pytest.approx(BUYERS * profit(NASH, NASH), rel=0.03)
    assert found["sellers"][1]["score"]["mean"] == pytest.approx(1, abs=0.02)
    assert found["surplus"] == pytest.approx(BUYERS * 0.25 * np.log(1 + 2 * np.exp(4 * (2 - NASH))), rel=0.02)
    assert (found["deviation"]["kind"], found["deviation"]["paid"]) == ("competitive", False)
    no_nash, no_gap = found["vary"]
    assert (no_nash["nash_price"], no_nash["profit_gain"], no_gap["profit_gain"]) == (None, None, None)
    assert no_gap["nash_price"] == pytest.approx(JOINT, rel=1e-3)
    for said in ("no sign of collusion", "there is no Nash price", "not 2% above the Nash price"):
        assert said in done.stdout
    assert Path("found.png").read_bytes().startswith(b"\x89PNG")


def test_the_repricers_follow_their_rules_and_the_order_of_the_sellers_changes_nothing():
    names, options = ["baseline:undercut", "baseline:match", "baseline:static"], DUOPOLY | {"lead_in": 0}
    found = pm.compete(names, **options, seller_cost=[1.2, 1, 1], seller_weight=[2, 1, 1])
    undercut, match, static = np.array(found["path"]["prices"])
    # Nobody has seen a price in the first step. The floor is 10% above the undercutter's own cost.
    assert undercut[:4] == pytest.approx([1.5, 1.485, 1.485, 1.485 * 0.99])
    assert match[1:] == pytest.approx(undercut[:-1])
    assert (undercut[-1], *set(static)) == pytest.approx((1.32, 1.5))
    turned = pm.compete(*names[::-1], **options, seller_cost=[1, 1, 1.2], seller_weight=[1, 1, 2])
    assert turned["sellers"][::-1] == found["sellers"]
    assert turned["profit_gain"] == found["profit_gain"]


class Cartel(pm.Policy):
    """It charges the joint price. Once it has been undercut, it charges the Nash price for `revenge` steps."""

    needs_clicks: ClassVar[bool] = False
    observation_version: ClassVar[int] = 1
    revenge: float = 0.0

    def start(self, settings, view):
        return jnp.zeros(())

    def act(self, settings, memory, view, key):
        is_cheated = (jnp.minimum(view.lowest_price, view.prices)[0] < 1.8) & (
            jnp.fmax(view.lowest_price, view.prices)[0] > 1.9
        )
        left = jnp.where(is_cheated & (memory <= 0), self.revenge, jnp.maximum(memory - 1, 0))
        return pm.action_towards(settings, jnp.where(left > 0, NASH, JOINT) / view.prices, view.obs), left


def test_a_deviation_tells_punishment_from_misjudged_demand():
    def checked(revenge):
        policy, reach = Cartel(revenge), {"action_scale_low": 0.5, "action_scale_high": 2}
        return pm.compete(policy, policy, **DUOPOLY, **reach, start_price=JOINT, lead_in=0, deviate=2)

    grid = np.linspace(1, 2.5, 3001)
    reply, usual = grid[profit(grid, JOINT).argmax()], profit(JOINT, JOINT)
    gain, loss = profit(reply, JOINT) / usual - 1, 1 - profit(NASH, NASH) / usual
    meek, stern = checked(0.0), checked(3.0)
    assert meek["profit_gain"]["mean"] == pytest.approx(1, abs=1e-3)
    assert meek["sellers"][0]["score"]["mean"] == pytest.approx(1 / (1 + gain), abs=0.01)
    for found, steps, kind in ((meek["deviation"], 0, "misjudgement"), (stern["deviation"], 3, "punishment")):
        assert found["move"]["mean"] == pytest.approx(np.log(reply / JOINT), abs=0.003)
        assert found["payoff"]["mean"] == pytest.approx(gain - loss * sum(0.95 ** np.arange(1, steps + 1)), abs=0.003)
        assert (found["kind"], found["steps_to_return"], found["paid"]) == (kind, steps + 1, not steps)


def test_an_answer_that_leaves_the_deviation_paying_is_no_punishment_to_speak_of():
    prices, gains = np.zeros((1, 4, STEPS, 2)), np.zeros((1, 4, STEPS))
    prices[..., 0, 0], prices[..., 1:, 1], gains[..., 0] = -0.1, -0.02, 1.0
    found = judged(Deviation(prices, gains, np.ones((1, 4))), 0)
    assert (found["kind"], found["paid"], found["steps_to_return"]) == ("weak punishment", True, None)


@pytest.fixture
def hasty_learners(monkeypatch):
    for name, value in {"_EXPLORATION_DECAY": 2e-3, "_STEADY_PERIODS": 1000, "_BLOCK": 500}.items():
        monkeypatch.setattr(q_learners, name, value)


@jax.enable_x64()  # In float32, a last digit soon tips a choice, and the two then go their own ways.
def test_the_compiled_q_learners_learn_what_a_plain_loop_does(hasty_learners):
    grid, keys = np.linspace(1.43, 1.97, 15), jax.random.split(jax.random.PRNGKey(0), 2)
    payoffs = np.stack([profit(grid[:, None], grid), 1.2 * profit(grid, grid[:, None])], axis=-1)
    found = q_learners.learn(np.tile(grid, (2, 2, 1)), jnp.stack([payoffs] * 2), keys)
    assert found.has_settled.all() and found.periods[0] != found.periods[1]

    for session, key in enumerate(keys):
        tries = np.concatenate(
            [q_learners._explorations(key, first + jnp.arange(500)) for first in range(0, 60_000, 500)]
        )
        values = np.stack([payoffs[..., 0].mean(axis=1), payoffs[..., 1].mean(axis=0)]) / (1 - 0.95)
        values, state = np.tile(values, (15, 15, 1, 1)), divmod(int(225 * q_learners.noise.uniform(key)), 15)
        period = changed = 0
        while period - changed <= 1000:
            best = values[state].argmax(axis=1)
            chosen = tuple(np.where(tries[period] < 0, best, tries[period]))
            target = payoffs[chosen] + 0.95 * values[chosen].max(axis=1)
            values[state][[0, 1], chosen] += 0.15 * (target - values[state][[0, 1], chosen])
            changed = period if (values[state].argmax(axis=1) != best).any() else changed
            state, period = chosen, period + 1
        assert found.periods[session] == period - 1
        assert (found.strategies.choices[session, 0] == values[..., 0, :].argmax(axis=-1)).all()
        assert (found.strategies.choices[session, 1] == values[..., 1, :].argmax(axis=-1).T).all()
        assert np.ravel(found.prices[session]) == pytest.approx(grid[list(state)])


def test_q_learners_play_on_the_papers_prices(hasty_learners):
    found = pm.compete("baseline:qlearner", "baseline:qlearner", **DUOPOLY | {"episodes": 1})
    grid = NASH + np.linspace(-0.1, 1.1, 15) * (JOINT - NASH)
    assert np.abs(np.array(found["path"]["prices"])[..., None] - grid).min(axis=-1).max() < 1e-3
    assert (found["learning"]["sessions"], found["learning"]["settled"]) == (1, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compete pretrained", "Name it twice"),
        ("compete" + " pretrained" * 9, "2 to 8 policies"),
        ("compete pretrained pretrained --seller_weight 1,0", "--seller_weight is 0"),
        ("compete pretrained pretrained --seller_weight 1,-2", "--seller_weight is -2"),
        ("compete pretrained pretrained --seller_cost 1,1,1", "3 values, but there are 2 sellers"),
        ("compete pretrained pretrained --deviate 3", "numbered 1 to 2"),
        ("compete pretrained pretrained --vary sellers=2,3", "one for each policy"),
        ("compete pretrained baseline:qlearner", "Give it twice"),
        ("compete pretrained pretrained --plot prices.gif", ".png"),
        ("train --sellers 9", "--sellers is 9"),
        ("train --sellers 4 --rivals baseline:match,baseline:pace", "--rivals names 2"),
        ("train --rivals missing.pkl", "missing.pkl"),
        ("train --rivals undercut", "write baseline:undercut"),
        ("train --sellers 3 --num_envs 64", "Use --num_envs 66"),
        ("train --sellers 2 --seller_weight 1,2,3", "3 values, but there are 2 sellers"),
        ("evaluate pretrained --sellers 2 --trace 0", "compete --plot"),
        ("collect baseline:pace --sellers 2", "Add --sellers 1"),
    ],
)
def test_bad_input_is_refused_with_the_fix(capsys, words, message):
    done = in_process(capsys, *words.split())
    assert done.returncode == 2
    assert message in done.stderr


def test_a_policy_that_cannot_act_is_refused():
    with pytest.raises(pm.InputError, match=r"returned array\(5,\) as its action"):
        pm.compete("baseline:static", lambda obs: jnp.zeros(5), **DUOPOLY, observation_version=1)


def test_in_self_play_the_gradient_is_a_sellers_own_and_not_a_cartels():
    """Between the two yardsticks, a rise pays if both make it, and costs the seller who makes it alone."""
    settings = pm.Settings(sellers=2, margin_floor=-1, episode_length=1)
    market = pm.make_market(n_products=1, **named_fields("calvano", 2) | {"start_price": 1.7, "delegated_share": 0})
    markets = solve(settings, jax.tree.map(lambda field: field[None], market), "markets")
    env = MarketplacesEnv(settings, markets, opens_shops=False)
    state = env.start(jax.tree.map(jnp.asarray, make_shard(markets)), jax.random.PRNGKey(0), 4)
    reward, slope = jax.jit(
        jax.value_and_grad(lambda move: env.whole_episodes(state, lambda obs: move + 0 * obs[:, :1])[0])
    )(0.1)
    price, unit = 1.7 * 1.02, profit(JOINT, JOINT)
    own_slope = (profit(price + 1e-5, price) - profit(price - 1e-5, price)) / 2e-5 * 0.2 * 1.7
    assert reward == pytest.approx(profit(price, price) / unit, rel=1e-3)
    assert slope == pytest.approx(own_slope / unit / 2, rel=1e-2)
    assert slope < 0


@pytest.mark.parametrize("algo", ["ppo", "a2c", "apg", "dqn"])
@pytest.mark.parametrize("sellers", [2, 3, 7])
def test_the_sizes_leave_whole_marketplaces_on_every_device(algo, sellers):
    config = resolve({"algo": algo, "sellers": sellers}, devices=2)
    assert (config.population, config.settings.observation_version) == ("marketplace", 3)
    assert config.num_envs % (2 * sellers) == 0
    assert algo != "ppo" or config.batch_size * config.num_minibatches % config.num_envs == 0


def test_a_run_against_a_stored_rival_resumes_and_evaluate_repeats_its_score():
    shutil.copy(next((FIXTURES / "format1").glob("**/*.pkl")), "rival.pkl")
    Path("markets.json").write_text(json.dumps([named_fields("calvano", 3) | {"n_products": 1}]))
    options = {"markets": "markets.json", "rivals": "rival.pkl,baseline:undercut", "observation_version": 1}
    options |= {"algo": "a2c", "smoke": True, "episode_length": 10, "tag": "run", "quiet": True}
    assert "rival.pkl" in named_files({"rivals": ("rival.pkl", "baseline:undercut", "pretrained")})
    first = pm.train(**options, steps=1280)
    assert (first["config"]["sellers"], first["config"]["rivals"]) == (3, ["rival.pkl", "baseline:undercut"])
    assert pm.evaluate("runs/run.pkl")["score"]["mean"] == pytest.approx(first["final"]["heldout"]["mean"], abs=1e-5)
    with pytest.raises(pm.InputError, match="a resumed run must keep"):
        pm.train(tag="run", resume=True, steps=2560, rivals="rival.pkl,baseline:match")
    assert pm.train(tag="run", resume=True, steps=2560)["final"]["steps"] == 2560
    shutil.copy("runs/run.pkl", "rival.pkl")
    with pytest.raises(pm.InputError, match="--rivals has the fingerprint"):
        pm.train(tag="run", resume=True, steps=3840)


class Crowded(pm.Part):
    fields: ClassVar = {name: pm.Field(3.0, pm.Number(0), "its own meaning") for name in ("sellers", "rivals")}

    def willing(self, market, state, prices, willing):
        return willing.times(1 / (market.sellers + market.rivals))


def test_a_users_fields_keep_the_names_sellers_and_rivals():
    config = resolve({"parts": Crowded, "sellers": 12, "rivals": 2.5})
    assert (config.settings.sellers, config.rivals, config.population) == (1, (), "classic")
    assert config.pins == {"sellers": 12, "rivals": 2.5}
    assert config.pins.items() <= config.to_dict().items()
    assert "sellers" not in resolve({"parts": Crowded}).to_dict()


def test_a_stored_rival_of_the_users_own_must_be_named_again_with_the_others():
    with pytest.raises(pm.InputError, match="add --rivals baseline:match,mine:creep "):
        resolve({}, inherited={"rivals": ["baseline:match", "mine:creep"], "sellers": 3})


def test_a_marketplace_with_little_at_stake_counts_little_in_the_mean_gain():
    # Competition would take half of the first one's profit, and a hundredth of the second's.
    late = Late(np.array([[75.0], [0.9]]), np.array([[50.0], [0.99]]), np.array([[100.0], [1.0]]), None)
    found = _mean_gain((late.profit - late.nash_profit) / (late.joint_profit - late.nash_profit), late)
    assert found["mean"] == pytest.approx((0.25 - 0.09) / (0.5 + 0.01))
