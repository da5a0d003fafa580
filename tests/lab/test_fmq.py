from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, WORLD, same, strict_json

import phantom_market as pm
from phantom_market.lab.learners.fmq import flow, guidance, model, updates
from phantom_market.lab.learners.replay import Replay, Transition
from phantom_market.results import plots
from phantom_market.shop.layout import LAYOUTS
from phantom_market.shop.policy_files import read_policy_file

pytestmark = pytest.mark.xdist_group("fmq")
KEY = jax.random.PRNGKey(0)
C = jnp.array([3.0, 0.0, -4.0])
UNIT = C / 5


def exact_flow(x, r, t):
    gap = jnp.where(t == r, 1.0, t - r)
    return x * jnp.where(t == r, 1.0, jnp.expm1(gap) / gap)


def still(a, r, t):
    return jnp.zeros_like(a)


def wavy(a, r, t):
    return 0.1 * jnp.sin(a + r) - a * t


def linear(c):
    return lambda a: jnp.stack([a @ c] * 2)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "surge.npz"
    pm.collect("baseline:surge", **WORLD, n_markets=5, episodes=40, noise=0.3, out=path)
    return path


def test_the_exact_flow_leaves_no_residual():
    a, r, t, split = (jnp.full((1, 1), x) for x in (0.7, 0.2, 0.9, 0.3))
    for residual in flow.RESIDUALS.values():
        assert abs(residual(exact_flow, a, a, r, t, split)) < 1e-4
        assert abs(residual(lambda x, r, t: x, a, a, r, t, split)) > 0.05
    flipped = 2 * (exact_flow(a, r, t) - a) - flow.eulerian_residual(exact_flow, a, a, r, t, split)
    assert flipped.item() == pytest.approx(0.63, abs=0.01)


def test_the_curriculum_opens_from_the_diagonal():
    gaps = [np.subtract(*flow.curriculum(KEY, 20_000, k, 100, 300)[::-1]) for k in (100, 200, 300, 900)]
    assert [gap.mean() for gap in gaps] == pytest.approx([0, 1 / 6, 1 / 3, 1 / 3], abs=0.005)
    assert min(gap.min() for gap in gaps) >= 0
    assert flow.distillation_loss(wavy, jnp.ones((4, 3)), KEY, "mf", 100, 100, 300) == 0


@pytest.mark.parametrize("variant", ["mf", "lsd", "psd"])
def test_two_modes_survive(variant):
    rng, n = np.random.default_rng(0), 2000
    obs, never = np.zeros((n, LAYOUTS[1].size(1))), np.zeros(n, bool)
    data = pm.Dataset(
        obs, rng.choice([-0.6, 0.6], (n, 1)) + rng.normal(0, 0.05, (n, 1)), np.zeros(n), obs, never, never
    )
    agent = pm.FMQ(
        data,
        distillation_type=variant,
        actor_lr=0.005,
        value_hidden=2,
        batch_size=64,
        warmup_steps=300,
        anneal_end_step=1000,
    )
    agent.train_offline(2500)
    actions = np.asarray(agent.act(obs))
    assert 0.35 < (actions > 0).mean() < 0.65
    assert (np.abs(actions) < 0.2).mean() < 0.2


@pytest.mark.parametrize("beta", [0.0, 0.3])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3, 0.0])
def test_a_linear_critic_moves_the_target_by_eta_along_its_slope(scale, beta):
    region, point, r = guidance.TrustRegion(0.5, beta), jax.random.normal(KEY, (6, 3)), jnp.linspace(0, 0.9, 6)[:, None]
    target, radius = guidance.trust_region_target(still, wavy, linear(scale * C), point, r, region)
    np.testing.assert_allclose(target - wavy(point, r, 1.0), np.tile(0.5 * UNIT * (scale > 0), (6, 1)), atol=1e-5)
    np.testing.assert_allclose(radius, 0.5)
    moved = flow.jump(lambda *_: target, point, r, 1.0) - flow.jump(wavy, point, r, 1.0)
    np.testing.assert_allclose(moved, (1 - r) * 0.5 * UNIT * (scale > 0), atol=1e-5)
    loss, _ = guidance.trust_region_loss(wavy, wavy, linear(scale * C), point, KEY, region)
    assert loss == pytest.approx(0.25 / 3 * (scale > 0), abs=1e-5)


def test_radius_and_td_arithmetic():
    assert guidance.adaptive_radius(1.0, 0.3, jnp.array([[1.0, 3, 0], [1, 1, 4]])).tolist() == pytest.approx(
        [1, 0.769, 0.625], abs=1e-3
    )
    values = jnp.array([[[3.0], [3.0]], [[2.0], [2.0]]])
    for both in (values, values[::-1]):
        np.testing.assert_allclose(
            guidance.twin_targets(jnp.ones((2, 1)), jnp.array([False, True]), both, 0.99), [[2.98], [1]]
        )
    parts = guidance.twin_targets(jnp.ones((1, 2)), jnp.array([False]), jnp.array([[[0.0, 6.0]], [[2.0, 2.0]]]), 0.99)
    assert parts.mean() == pytest.approx(2.98)


def test_selectors_agree_where_they_should():
    noises, branches = 0.1 * jax.random.normal(KEY, (4, 3)), 0.1 * jax.random.normal(KEY, (1, 4, 2, 3))
    assert same(guidance.best_of(wavy, linear(C), noises[:1], 1.0), flow.finish(wavy, noises, 0.0, 1.0)[0])
    assert same(
        guidance.beam_search(wavy, linear(C), noises, branches[:0], 1.5, 0.3, 1.0),
        guidance.best_of(wavy, linear(C), noises, 1.0),
    )
    completions = (0.6 * noises[:, None] + 0.4 * branches[0]).reshape(-1, 3)
    best = completions[jnp.argmax(completions @ C)]
    np.testing.assert_allclose(
        guidance.beam_search(still, linear(C), noises, branches, 1.5, 0.3, 1.0), best + 0.3 * UNIT, atol=1e-6
    )
    assert jnp.abs(guidance.beam_search(still, linear(C), 99 * noises, 99 * branches, 1.5, 0.3, 1.0)).max() == 1


def test_batches_are_uniform_over_logged_and_online_rows():
    logged = Transition(*[jnp.arange(6)] * 5)
    online = Replay.empty(logged, 100).add(Transition(*[jnp.arange(6, 10)] * 5))
    batch = updates.mixed_batch(logged, online, KEY, 20_000)
    assert np.bincount(batch.obs) / 20_000 == pytest.approx([0.1] * 10, abs=0.01)
    assert (batch.obs == batch.action).all()


def test_collect_chains_steps_and_tells_truncation_from_termination(logs):
    data = pm.load_dataset(logs)
    assert (len(data), data.truncated.sum(), data.terminated.sum()) == (800, 40, 0)
    chained = np.isclose(data.next_observations[:-1], data.observations[1:], atol=1e-5).all(axis=1)
    assert (chained == ~data.truncated[:-1]).all()
    cutting = pm.collect(lambda obs: -jnp.ones(3), **WORLD, episodes=4, markets="single")
    assert (cutting.terminated.sum(), cutting.truncated.sum()) == (4, 0)
    assert len(cutting) < 80


def test_the_python_calls_freeze_store_and_update(logs):
    data, agent = pm.load_dataset(logs), pm.FMQ(logs, learning_starts=2, batch_size=16, diag_weight=0.1, esd_weight=0.1)

    def step(i):
        return agent.store_and_update(data.observations[i], data.actions[i], data.rewards[i], data.next_observations[i])

    agent.train_offline(5)
    with pytest.raises(pm.InputError, match="freeze_anchor"):
        step(0)
    agent.freeze_anchor()
    frozen = jax.device_get(agent.params["actor"])
    assert step(0) == {}
    assert all(step(i)["mean_eta"] > 0 for i in (1, 2, 3))
    assert same(agent.state["anchor"], frozen)
    assert not same(agent.params["actor"], frozen)
    agent.save("agent.pkl")
    assert same(pm.FMQ(logs, "agent.pkl").state, agent.state)

    agent.params["scales"] |= {"reward": jnp.float32(0)}  # Every loss is now infinite.
    before = jax.device_get(agent.params)
    step(4)
    assert same(agent.params, before)
    assert (agent.state["k"], agent.state["skipped_updates"]) == (9, 1)
    agent.params["actor"] = jax.tree.map(lambda w: w * np.nan, agent.params["actor"])
    assert not agent.act(data.observations[:2]).any()
    assert agent.state["bad_actions"] == 2


def test_a_run_resumes_in_either_phase(logs):
    options = {**TINY, "algo": "fmq", "dataset": logs, "tag": "f", "resume": True, "learning_starts": 0}
    pm.train(**options, offline_steps=30, online_steps=0, selector="one_step")
    pm.train(**options, offline_steps=60)
    offline = read_policy_file("runs/f.pkl")["params"]["actor"]
    pm.train(**options, online_steps=30)
    run = pm.train(**options, steps=130)
    record = read_policy_file("runs/f.pkl")
    assert same(record["learner"]["state"]["anchor"], offline)
    assert record["learner"]["state"]["k"] == run["final"]["steps"] == 130
    assert [row["market_steps"] for row in run["log"] if row["step"] >= 60] == [0, 30 * 16, 70 * 16]
    assert "online phase" in [text.get_text() for text in plots.run_curves(run).axes[0].texts]
    with pytest.raises(pm.InputError, match="offline_steps is 200, but the run has 60"):
        pm.train(**options, offline_steps=200)

    policy, obs = pm.load_policy("runs/f.pkl"), pm.load_dataset(logs).observations[:4]
    act = jax.jit(policy)
    assert same(act(obs), act(obs))
    assert not same(act(obs, KEY), act(obs))
    scores = {
        pm.evaluate("runs/f.pkl", selector=name, n_markets=64)["score"]["mean"]
        for name in ("one_step", "best_of_n", "beam")
    }
    assert (len(scores), min(scores) > 0) == (3, True)
    assert np.abs(model.standardise(record["params"]["scales"], pm.load_dataset(logs).observations).mean()) < 0.01


def test_updates_that_keep_failing_fail_the_run(logs):
    with pytest.raises(pm.RunFailed, match="not finite"):
        pm.train(**TINY, algo="fmq", dataset=logs, tag="f", network="mlp", actor_lr=1e30, online_steps=0)
    assert strict_json("runs/f.json")["status"] == "failed"


def with_row(array, value):
    array = array.astype(float)
    array[[7, 9]] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {name: array[:0] for name, array in d.items() if array.ndim}, "is empty"),
        (lambda d: {"rewards": None}, "lacks the array rewards"),
        (lambda d: {"rewards": d["rewards"][1:]}, r"rewards has shape \(799,\)"),
        (lambda d: {"observations": with_row(d["observations"], np.nan)}, "observations has nan in row 7"),
        (lambda d: {"actions": with_row(d["actions"], 1.5)}, "actions has 1.5 in row 7"),
        (lambda d: {"terminated": with_row(d["terminated"], 0.5)}, "terminated has 0.5 in row 7"),
        (lambda d: {"rewards": with_row(d["rewards"], 99)}, "product_rewards has .* in row 7"),
        (lambda d: {"rewards": d["rewards"].astype(object)}, "reading rewards"),
        (lambda d: {"observation_version": 9}, "observation version 9"),
        (lambda d: {"format": 2}, "format 2"),
        (lambda d: {"action_scale": np.array([0.5, 2])}, "--action_scale_low 0.5"),
    ],
)
def test_a_bad_dataset_is_refused_by_array_and_row(logs, change, message):
    arrays = dict(np.load(logs))
    np.savez("bad.npz", **{name: array for name, array in (arrays | change(arrays)).items() if array is not None})
    with pytest.raises(pm.InputError, match=message):
        pm.train(algo="fmq", dataset="bad.npz")
    assert not Path("runs").exists()
