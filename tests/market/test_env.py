import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, WORLD, same

import phantom_market as pm
from phantom_market import MarketEnv, Ranges, make_market, make_randomizer, sample_markets
from phantom_market.market.books import METRICS
from phantom_market.market.envs.batched import PopulationEnv, make_shard
from phantom_market.market.populations.solved import solve
from phantom_market.shop.settings import Settings

from brax import envs  # isort: skip
from brax.training.agents.ppo import networks, train  # isort: skip

KEYS = jax.random.split(jax.random.PRNGKey(0), 4)


def test_it_is_a_registered_pipeline_env():
    env = envs.get_environment("phantom")
    state = jax.jit(env.step)(env.reset(KEYS[0]), jnp.zeros(10))
    assert isinstance(env, envs.PipelineEnv)
    assert state.obs.shape == (env.observation_size,)
    assert set(state.metrics) == set(METRICS)
    assert "reward" not in state.metrics  # Brax's evaluator would overwrite it.
    assert state.reward == pytest.approx(state.metrics["objective"] / env.oracle()[1])


def test_a_new_market_or_seed_reuses_the_compiled_reset_and_step():
    env = MarketEnv()
    reset, step = jax.jit(env.reset), jax.jit(env.step)
    for key, market in zip(KEYS, [make_market(), make_market(valuation=90), sample_markets(3).take(2)], strict=False):
        state = step(step(reset(key, market), jnp.zeros(10)), jnp.zeros(10))
        assert state.pipeline_state.oracle_objective == pytest.approx(float(MarketEnv(market).oracle()[1]), rel=1e-4)
    assert (reset._cache_size(), step._cache_size()) == (1, 1)


def test_stock_wrappers_truncate_and_replay_no_noise():
    env = envs.training.wrap(MarketEnv(episode_length=3), episode_length=3)
    state, step, proxies = jax.jit(env.reset)(KEYS), jax.jit(env.step), []
    for t in range(6):
        state = step(state, jnp.zeros((4, 10)))
        proxies.append(state.metrics["proxy_revenue"])
        assert (state.info["truncation"] == (t % 3 == 2)).all()  # The time limit is no termination.
    assert not np.allclose(proxies[:3], proxies[3:])
    assert (state.pipeline_state.records.sold == 0).all()  # And nothing of an episode outlives it.


def test_a_users_randomizer_leaves_nothing_stale():
    def randomizer(sys):
        changed = sys.tree_replace({"valuation": jnp.array([30.0, 50.0, 70.0, 90.0]), "popularity": jnp.full(10, 7.0)})
        return changed, jax.tree.map(lambda _: None, sys).replace(valuation=0)

    env = envs.training.wrap(MarketEnv(), 100, randomization_fn=randomizer)
    state = jax.jit(env.step)(jax.jit(env.reset)(KEYS), jnp.zeros((4, 10)))
    oracles = np.array([MarketEnv(make_market(valuation=v)).oracle()[1] for v in (30, 50, 70, 90)])
    np.testing.assert_allclose(state.pipeline_state.oracle_objective, oracles, rtol=1e-4)
    np.testing.assert_allclose(state.reward, state.metrics["objective"] / oracles, rtol=1e-4)


def test_stock_ppo_trains_on_the_randomizer():
    env = MarketEnv(**WORLD)
    with pytest.warns(UserWarning, match="Only 8 of 20 markets"):
        _, _, metrics = train.train(
            env,
            320,
            episode_length=20,
            num_envs=8,
            num_eval_envs=8,
            batch_size=4,
            num_minibatches=2,
            randomization_fn=make_randomizer(env, n_markets=20),
            network_factory=functools.partial(
                networks.make_ppo_networks, policy_hidden_layer_sizes=(8,), value_hidden_layer_sizes=(8,)
            ),
        )
    assert np.isfinite(metrics["eval/episode_reward"])
    assert metrics["eval/episode_revenue"] > 0


def test_randomizer_modes():
    env = MarketEnv()
    batched, in_axes = make_randomizer(env, n_markets=3, seed=5)(env.sys, KEYS)
    assert same(batched, sample_markets(3, seed=5).take(np.array([0, 1, 2, 0])))
    assert set(jax.tree.leaves(in_axes)) == {0}
    assert (make_randomizer(env, "test:premium")(env.sys, KEYS)[0].valuation == 900).all()
    assert same(make_randomizer(env, "single")(env.sys, KEYS)[0].take(3), make_market())
    with pytest.raises(ValueError, match="Did you mean test:premium"):
        make_randomizer(env, "test:premum")


def test_populations_nest_and_splits_stay_apart():
    assert same(sample_markets(10, seed=3), sample_markets(100, seed=3).take(slice(10)))
    assert same(sample_markets(512, 0, "heldout"), sample_markets(512, 9, "heldout"))
    drawn = [sample_markets(512, *args) for args in [(0, "heldout"), (0, "validation"), (0,), (1,), (2,)]]
    assert len(np.unique(np.concatenate([market.valuation for market in drawn]), axis=0)) == 5 * 512


def test_draws_follow_their_ranges():
    m = jax.device_get(sample_markets(20_000))
    place = np.log(m.valuation / m.price_low).mean(axis=1) / np.log(m.price_high / m.price_low)[:, 0]
    assert np.quantile(m.alpha, [0, 0.5, 1]) == pytest.approx([0, 0.3, 0.6], abs=0.01)
    assert np.quantile(m.price_low, [0, 0.5, 1]) == pytest.approx([5, 200**0.5, 40], rel=0.02)
    assert np.quantile(m.price_high / m.price_low, [0, 0.5, 1]) == pytest.approx([6, 120**0.5, 20], rel=0.02)
    assert place.mean() == pytest.approx(0.55, abs=0.005)
    assert np.bincount(m.agent_quotes.astype(int)) / 20_000 == pytest.approx([1 / 9] * 9, abs=0.01)
    assert sample_markets(50, ranges=Ranges(alpha=(0.7, 0.8))).alpha.min() >= 0.7


def test_a_pin_comes_before_the_draws_that_depend_on_it():
    free, pinned = sample_markets(50), sample_markets(50, price_low=1000)
    np.testing.assert_allclose(pinned.valuation / 1000, free.valuation / free.price_low, rtol=1e-5)
    assert (pinned.unit_cost == 1000).all()
    with pytest.raises(ValueError, match="Pin price_low too"):
        sample_markets(1, price_high=30)
    with pytest.raises(ValueError, match="pin price_high above it"):
        sample_markets(1, unit_cost=35)


def rolled(n_markets, steps, action=0.0, **options):
    settings = Settings(n_sessions=30, episode_length=10)
    population = solve(settings, sample_markets(n_markets, n_products=3), "markets")
    env = PopulationEnv(settings, population, per_product=True, **options)
    step = lambda state, _: (env.step(state, jnp.full((4, 3), action)),) * 2  # noqa: E731
    return population, jax.device_get(jax.jit(lambda key: jax.lax.scan(step, env.reset(key), length=steps)[1])(KEYS))


def test_every_market_gets_its_turn_and_every_episode_a_fresh_start():
    population, states = rolled(11, 60)
    shop, is_new = states.pipeline_state.shop, states.done > 0
    seen = states.info["shard"].seen.sum(axis=1)
    assert (seen[0], seen[-1]) == (4, 11)
    assert (shop.market.alpha == population.markets.alpha[states.pipeline_state.row]).all()
    assert (shop.oracle_objective == population.oracle.objective[states.pipeline_state.row]).all()
    assert len(np.unique(shop.prices[is_new][:, 0])) == is_new.sum() > 11
    assert not shop.records.sold[is_new].any()
    assert (states.info["truncation"] == states.done).all()
    assert states.info["final_obs"][~is_new] == pytest.approx(states.obs[~is_new], abs=1e-5)
    assert not np.isclose(states.info["final_obs"][is_new], states.obs[is_new]).all(axis=1).any()


def test_shaping_changes_the_discounted_return_only_by_the_starting_potential():
    gamma = 0.8
    expected, shaped = (
        rolled(4, 9, -0.3, reward=kind, discounting=gamma, stagger=False)[1] for kind in ("expected", "shaped")
    )
    discounts = gamma ** np.arange(9)[:, None]
    first_potential = expected.reward[0] - shaped.reward[0] / 3
    # The shaped return, plus the last potential less the first, is the plain one.
    recovered = ((discounts * shaped.reward / 3).sum(0) + first_potential - gamma**9 * expected.reward[-1]) / (
        1 - gamma
    )
    np.testing.assert_allclose(recovered, (discounts * expected.reward).sum(0), atol=1e-4)


def test_devices_get_different_markets():
    population = solve(Settings(), sample_markets(5), "markets")
    shards = [make_shard(population, device, 2) for device in (0, 1)]
    assert [shard.markets.alpha[: shard.size].tolist() for shard in shards] == [
        population.markets.alpha[d::2].tolist() for d in (0, 1)
    ]


def test_the_clock_runs_to_brax_s_time_limit_or_there_is_a_warning():
    assert envs.create("phantom", n_products=3).unwrapped.episode_length == 1000
    env = envs.create("phantom", episode_length=2, n_products=3, auto_reset=False)
    step = jax.jit(env.step)
    state = step(step(jax.jit(env.reset)(KEYS[0]), jnp.zeros(3)), jnp.zeros(3))
    assert (state.obs[45], state.info["truncation"]) == (1, 1)
    with pytest.warns(UserWarning, match="after 1000 steps.*made for 20"):
        envs.training.wrap(MarketEnv(**WORLD))


def test_a_frame_shows_the_prices_against_the_oracles():
    env = MarketEnv(**WORLD)
    shop = jax.jit(env.reset)(KEYS[0]).pipeline_state
    frames = env.render([shop.replace(prices=factor * env.oracle().prices) for factor in (1, 2)], 201, 333)
    assert [(frame.shape, frame.dtype) for frame in frames] == [((201, 333, 3), np.uint8)] * 2

    def height(frame, colour):  # Below the legend, and counted from the top.
        return np.nonzero((frame[30:] == colour).all(axis=-1))[0].mean()

    price, oracle = (0x00, 0x3F, 0x7F), (0xD5, 0x5E, 0x00)
    assert height(frames[0], price) == pytest.approx(height(frames[0], oracle), abs=2)
    assert height(frames[1], price) < height(frames[1], oracle) - 20


def test_64_bits_change_no_number():
    def rewards():
        env = envs.training.wrap(MarketEnv(**WORLD), 20)
        step = lambda state, _: (env.step(state, jnp.full((4, 3), 0.1)), state.reward)  # noqa: E731
        return jax.jit(lambda keys: jax.lax.scan(step, env.reset(keys), length=3)[1])(KEYS)

    def score(tag):
        return pm.train(**TINY, tag=tag, quiet=True)["final"]["heldout"]

    narrow = rewards(), score("narrow")
    with jax.enable_x64(True):
        np.testing.assert_allclose(rewards(), narrow[0], rtol=1e-5)
        assert score("wide") == narrow[1] == pm.evaluate("runs/wide.pkl")["score"]
