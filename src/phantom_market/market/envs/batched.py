"""`PopulationEnv` is a batch of shops that each start every episode in the next market of a population.

It replaces Brax's wrappers, which keep one market and one starting state for each environment throughout training. The
population is part of the state, so that another seed or population size reuses the compiled code.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import Env, State
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.market import dynamics, effects, noise
from phantom_market.market.books import expected_books
from phantom_market.market.dynamics import ShopState, training_steps
from phantom_market.market.envs.agent_shares import ShareDraws
from phantom_market.market.params import Market
from phantom_market.market.parts.competitor import unseen_prices_as_given
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.settings import Settings

_LEAST_ROWS = 1024
_PHASES = 10
# The mean number of episodes that a long-lived shop lasts.
_LONG_LIFE = 8
# It also ends once it earns so many times more or less than its market at rest, as a trend in money can make it.
_FURTHEST_DRIFT = 2.5
# Brings the change in reward from one step to the next to about the size of a reward.
_SHAPED_SCALE = 3.0


class Shard(NamedTuple):
    """One device's part of a population, padded so that small populations share one shape.

    markets, oracle_objective: (rows, ...). size: int32 (), the rows that are real.
    cursor: int32 (), the row of the next episode. seen: bool (rows,), the rows that were stepped in.
    shares: what each episode's share of agents is drawn by, or None if the adversary picks it.
    """

    markets: Market
    oracle_objective: Any
    size: Any
    cursor: Any
    seen: Any
    shares: ShareDraws | None = None


class Episodes(NamedTuple):
    """Each environment's episode, with a leading axis of environments.

    row: its market's row in the shard. steps: its age, for the time limit.
    potential: (P,), the last expected reward, which `shaped` rewards are measured from.
    place: of its share of agents in the market's interval, and earned: (2,), its expected reward and its steps so far.
    Both are None where the adversary picks the share.
    """

    shop: ShopState
    row: jax.Array
    steps: jax.Array
    potential: jax.Array
    place: Any = None
    earned: Any = None


def shard_indices(n_markets: int, device: int, devices: int) -> NDArray:
    """The markets of one device. Devices share a market only when there are too few to go round."""
    return np.arange(device % n_markets, n_markets, devices)


def make_shard(population: MarketSet, device: int = 0, devices: int = 1, cursor: int = 0) -> Shard:
    indices = shard_indices(len(population), device, devices)
    rows = np.resize(indices, max(_LEAST_ROWS, -(-len(population) // devices)))
    return Shard(
        population.markets.take(rows),
        population.oracle.objective[rows],
        np.int32(len(indices)),
        np.int32(cursor % len(indices)),
        np.zeros(len(rows), bool),
        None if population.by_share is None else ShareDraws.of(population.by_share[rows]),
    )


def head_starts(n_envs: int, episode_length: int) -> NDArray:
    """int32 (n_envs,): the age at which each first episode starts.

    Staggered episodes put every phase of an episode in every batch. A few groups, rather than
    one phase each, let most steps skip the work of resetting.
    """
    return (np.arange(n_envs) % _PHASES * (episode_length // _PHASES)).astype(np.int32)


class PopulationEnv(Env):
    """A batched Brax environment; pass it to `ppo.train` with `wrap_env=False`.

    `reward` is what the learner gets, as a share of the oracle's objective: the `sampled`
    objective, its `expected` value, or that `shaped` by a potential for the given `discounting`.
    `info["reward_sums"]` (envs, 2) sums the sampled reward and counts the steps, whatever `reward` is.
    With `per_product`, `info` also holds `product_reward` (envs, P), and `final_obs` and `final_prices`
    from before any reset. With `stagger`, the first episodes are cut short (see `head_starts`).
    Without `opens_shops`, a first state has no shops. That saves compiling, if only `whole_episodes` will follow.
    """

    # So many rows in turn share each market and each episode's clock. `lab` has a subclass for several sellers.
    shops_per_market = 1

    def __init__(
        self,
        settings: Settings,
        population: MarketSet,
        reward: str = "sampled",
        discounting: float = 0.9,
        per_product: bool = False,
        stagger: bool = True,
        opens_shops: bool = True,
    ) -> None:
        if population.by_share is not None:  # Each episode has one share, so the adversary has nothing to try.
            settings = dataclasses.replace(settings, robust_points=1)
        self.settings, self.population, self.stagger = settings, population, stagger
        self.reward, self.discounting, self.per_product = reward, discounting, per_product
        self.opens_shops = opens_shops

    def reset(self, rng: jax.Array) -> State:
        """One environment for each of the keys `rng`."""
        return self.start(jax.tree.map(jnp.asarray, make_shard(self.population)), rng[0], len(rng))

    @in_32_bits
    def start(self, shard: Shard, key: jax.Array, n_envs: int) -> State:
        """`reset` with the markets as an argument, which keeps them out of the compiled code."""
        key, start_key = noise.split(key)
        zeros = jnp.zeros(n_envs, jnp.float32)
        info = {"key": key, "shard": shard, "truncation": zeros, "episode_done": zeros, "episode_metrics": {}}
        info["reward_sums"] = jnp.zeros((n_envs, 2), jnp.float32)
        if not self.opens_shops:
            return State(None, jnp.zeros((n_envs, self.observation_size)), zeros, zeros, {}, info)
        info["shard"], episodes = self._begin(shard, np.ones(n_envs, bool), start_key)
        if self.stagger:
            ages = head_starts(n_envs // self.shops_per_market, self.settings.episode_length)
            episodes = episodes._replace(steps=jnp.asarray(ages.repeat(self.shops_per_market)))
        obs = self._observe(episodes.shop)
        if self.per_product:
            info |= {"product_reward": jnp.zeros_like(episodes.potential), "final_obs": obs}
            info["final_prices"] = episodes.shop.prices
        return State(episodes, obs, zeros, zeros, {}, info)

    @in_32_bits
    def step(self, state: State, action: jax.Array) -> State:
        episodes, shard = state.pipeline_state, state.info["shard"]
        key, step_key, start_key = noise.split(state.info["key"], 3)
        step = self._advance(episodes.shop, action, noise.split(step_key, len(action)))

        unit = episodes.shop.oracle_objective[:, None]
        sampled, expected = step.books.by_product / unit, step.expected.by_product / unit
        reward = sampled if self.reward == "sampled" else expected
        if self.reward == "shaped":
            # Potential-based shaping, with "the last reward for ever" as the potential: the best
            # policy is unchanged, and what the policy cannot know of its market cancels.
            discounting = state.info.get("coefficients", {}).get("discounting", self.discounting)
            kept = jnp.where(step.terminated, 1 - discounting, 1.0)[:, None]
            reward = _SHAPED_SCALE * (kept * expected - episodes.potential)
        if episodes.shop.history is not None:  # What somebody else's prices earn is not the policy's.
            reward = jnp.where(episodes.shop.is_watching[:, None], 0.0, reward)

        stepped = episodes._replace(shop=step.state, steps=episodes.steps + 1, potential=expected)
        if shard.shares:
            # The steps that an early end takes away count as ones that earned nothing.
            played = 1.0 + step.terminated * (self.settings.episode_length - stepped.steps)
            is_own = ~jnp.broadcast_to(episodes.shop.is_watching, played.shape)
            earned = is_own[:, None] * jnp.stack([expected.sum(axis=-1), played], axis=-1)
            stepped = stepped._replace(earned=episodes.earned + earned)
        truncated = (stepped.steps >= self.settings.episode_length) & ~step.terminated
        done = truncated | step.terminated

        def restarted() -> tuple[jax.Array, Any, Episodes]:
            shares = shard.shares and shard.shares.after(stepped.place, stepped.earned, done)
            moved, fresh = self._begin(shard._replace(shares=shares), done, start_key)
            following = jax.tree.map(functools.partial(_where_rows, done), fresh, stepped)
            return moved.cursor, shares and shares.tally, following

        unchanged = shard.cursor, shard.shares and shard.shares.tally, stepped
        cursor, tally, following = jax.lax.cond(done.any(), restarted, lambda: unchanged)
        shares = shard.shares and shard.shares._replace(tally=tally)
        seen = shard.seen.at[episodes.row].set(True, mode="promise_in_bounds")
        ended = done.astype(jnp.float32)
        info = state.info | {
            "key": key,
            "shard": shard._replace(cursor=cursor, seen=seen, shares=shares),
            "truncation": truncated.astype(jnp.float32),
            "episode_done": ended,
            "reward_sums": state.info["reward_sums"] + jnp.stack([sampled.sum(axis=-1), jnp.ones_like(ended)], axis=-1),
        }
        if self.per_product:
            info |= {
                "product_reward": reward,
                "final_obs": self._observe(step.state),
                "final_prices": step.state.prices,
            }
        return state.replace(
            pipeline_state=following,
            obs=self._observe(following.shop),
            reward=reward.sum(axis=-1),
            done=ended,
            info=info,
        )

    @in_32_bits
    def restart(self, state: State, wanted: jax.Array) -> State:
        """Fresh episodes, in the next markets, for the `wanted` environments (envs,)."""
        key, start_key = noise.split(state.info["key"])
        shard, fresh = self._begin(state.info["shard"], wanted, start_key)
        episodes = jax.tree.map(functools.partial(_where_rows, wanted), fresh, state.pipeline_state)
        info = state.info | {"key": key, "shard": shard}
        return state.replace(pipeline_state=episodes, obs=self._observe(episodes.shop), info=info)

    @in_32_bits
    def step_all_but(self, state: State, action: jax.Array, resting: jax.Array) -> State:
        """`step`, in which the `resting` environments (envs,) stay as they are, with no reward and no end."""
        after = self.step(state, action)
        rested = state.pipeline_state, state.obs, *[jnp.zeros_like(state.done)] * 3
        stepped = after.pipeline_state, after.obs, after.reward, after.done, after.info["truncation"]
        episodes, obs, reward, done, truncation = jax.tree.map(functools.partial(_where_rows, resting), rested, stepped)
        return State(episodes, obs, reward, done, {}, after.info | {"truncation": truncation})

    @in_32_bits
    def whole_episodes(
        self,
        state: State,
        policy: Callable[..., jax.Array],
        aftermath: int = 0,
        long_lived: int = 0,
        bonus: Callable[[jax.Array], jax.Array] | None = None,
        lead_unseen: bool = True,
    ) -> tuple[jax.Array, State]:
        """Plays a fresh episode in every environment, differentiably: the mean expected reward, and the state after.

        With an `aftermath`, the episodes go on for that many steps, whose rewards add to the gradient alone. The
        `policy` then also takes whether a step is one of those, in which its weights must get no gradient.
        The first `long_lived` environments mostly go on in the shops of their last episodes, records and all.
        `bonus` gives each environment a further reward for its observation, which also adds to the gradient alone.
        Without `lead_unseen`, the gradient leaves out how an unseen competitor answers the shop's prices.
        """
        key, start_key, steps_key = noise.split(state.info["key"], 3)
        shard, episodes = self._begin(state.info["shard"], np.ones(len(state.obs), bool), start_key)
        if long_lived:
            lives_on = noise.uniform(noise.named_key(key, "long-lived"), len(state.obs)) > 1 / _LONG_LIFE
            lives_on &= (np.arange(len(state.obs)) < long_lived) & (state.done == 0)
            lives_on = lives_on[:: self.shops_per_market].repeat(self.shops_per_market)
            episodes = jax.tree.map(functools.partial(_where_rows, lives_on), state.pipeline_state, episodes)
        first, length = episodes.shop, self.settings.episode_length
        policy, is_learning = self._learning(policy, key, len(state.obs))

        @jax.checkpoint
        def one_step(carry: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            shop, alive, (keys, steps_left) = carry[0].replace(market=first.market), carry[1], inputs
            if aftermath:
                states = jax.vmap(effects.near_end, (0, 0, None))(shop.market, shop.part_states, steps_left)
                shop = shop.replace(part_states=states)
            if not lead_unseen:
                shop = shop.replace(part_states=jax.vmap(unseen_prices_as_given)(shop.market, shop.part_states))
            obs = self._observe(shop)
            action = policy(obs, steps_left <= aftermath) if aftermath else policy(obs)
            step = self._advance(shop, action, keys)
            is_own = ~jnp.broadcast_to(shop.is_watching, alive.shape)
            expected, sampled = (
                books.metrics["objective"] / shop.oracle_objective * alive for books in (step.expected, step.books)
            )
            if bonus:
                extra = bonus(obs)
                expected += extra - jax.lax.stop_gradient(extra)
            figures = jnp.stack([expected, sampled, jnp.ones(alive.shape)], axis=-1) * is_own[:, None]
            return (step.state.replace(market=None), alive & ~step.terminated), figures

        keys = noise.split(steps_key, (length + aftermath) * len(state.obs)).reshape(-1, len(state.obs), 2)
        carry = first.replace(market=None), jnp.ones(len(state.obs), bool)
        (last, alive), figures = jax.lax.scan(one_step, carry, (keys, np.arange(length + aftermath, 0, -1)))
        if is_learning is not True:
            figures = jnp.where(is_learning[:, None], figures, jax.lax.stop_gradient(figures))
        sums, later = figures[:length].sum(axis=0), figures[length:, :, 0].sum()
        if long_lived:
            episodes = episodes._replace(shop=last.replace(market=first.market))
            alive &= (sums[:, 0] * _FURTHEST_DRIFT > sums[:, 2]) & (sums[:, 0] < _FURTHEST_DRIFT * sums[:, 2])
            state = state.replace(pipeline_state=episodes, done=1 - alive.astype(jnp.float32))
        shard = shard._replace(seen=shard.seen.at[episodes.row].set(True, mode="promise_in_bounds"))
        if shard.shares:
            earned, has_ended = jax.lax.stop_gradient(sums[:, ::2]), jnp.ones(len(sums), bool)
            shard = shard._replace(shares=shard.shares.after(episodes.place, earned, has_ended))
        info = state.info | {"key": key, "shard": shard, "reward_sums": state.info["reward_sums"] + sums[:, 1:]}
        return (sums[:, 0].sum() + later - jax.lax.stop_gradient(later)) / sums[:, 2].sum(), state.replace(info=info)

    def _begin(self, shard: Shard, wanted: Array, key: jax.Array) -> tuple[Shard, Episodes]:
        """Deals the next markets to the `wanted` environments. The other rows are to be ignored."""
        wanted = wanted[:: self.shops_per_market]
        # NumPy adds up a constant at once, where XLA would take seconds to fold a long one.
        row = (shard.cursor + namespace(wanted).cumsum(wanted, dtype=np.int32) - 1) % shard.size
        markets, unit, place = shard.markets.take(row), shard.oracle_objective[row], None
        if shard.shares:
            markets, unit, place = shard.shares.drawn(markets, row, key)
        shop = self._open_shops(markets, unit, noise.split(key, len(wanted)))
        books = jax.vmap(functools.partial(expected_books, self.settings))(shop.market, shop.prices, shop.prices)
        row = row.repeat(self.shops_per_market)
        episodes = Episodes(shop, row, jnp.zeros_like(row), books.by_product / shop.oracle_objective[:, None])
        if place is not None:
            earned = jnp.zeros((len(row), 2), jnp.float32)
            episodes = episodes._replace(place=place.repeat(self.shops_per_market), earned=earned)
        return shard._replace(cursor=(row[-1] + 1) % shard.size), episodes

    def _open_shops(self, markets: Market, oracle_objective: jax.Array, keys: jax.Array) -> ShopState:
        def open_one(market: Market, oracle_objective: jax.Array, key: jax.Array) -> ShopState:
            settings = self.settings
            return dynamics.open_shop(market, oracle_objective, key, settings.layout, self._history(key), settings)

        return jax.vmap(open_one)(markets, oracle_objective, keys)

    def _history(self, key: jax.Array) -> jax.Array | None:
        # Some of every episode is left to the policy.
        most = min(self.settings.train_history, self.settings.episode_length * 7 // 10)
        return training_steps(most, key) if most else None

    def _advance(self, shops: ShopState, action: jax.Array, keys: jax.Array) -> dynamics.Step:
        return jax.vmap(functools.partial(dynamics.advance, self.settings))(shops, action, keys)

    def _learning(self, policy: Callable[..., jax.Array], key: jax.Array, n_envs: int) -> tuple[Any, Any]:
        """For `whole_episodes`: the policy to play, and bool (envs,), whose rewards give its gradient, or True."""
        return policy, True

    def _observe(self, shops: ShopState) -> jax.Array:
        return jax.vmap(functools.partial(dynamics.observe, self.settings))(shops)

    @property
    def observation_size(self) -> int:
        return self.settings.layout.size(self.population.markets.n_products)

    @property
    def action_size(self) -> int:
        return self.settings.action_size(self.population.markets.n_products)

    @property
    def backend(self) -> str:
        return "phantom"


def _where_rows(rows: jax.Array, chosen: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
