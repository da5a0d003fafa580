"""Defines `Pricer`, which lets a shop's own program ask a policy for prices, one period at a time."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phantom_market.common.console import some_of, warn
from phantom_market.common.errors import InputError
from phantom_market.common.reading import check_json_nesting, input_file
from phantom_market.common.rules import NOT_NEGATIVE, SEED, SMALLEST, switch
from phantom_market.common.upgrade import FORMAT, upgrade
from phantom_market.common.writes import StrPath, output_file, to_json, write_bytes
from phantom_market.shop.knowledge import News, Traffic
from phantom_market.shop.layout import check_observation_version
from phantom_market.shop.policies.plain_policy import PlainPolicy, plain_policy
from phantom_market.shop.pricing.arguments import checked, checked_names, checked_news
from phantom_market.shop.pricing.limits import FAR_COMPETITOR, FAR_COST, Limits, is_misread, obey
from phantom_market.shop.pricing.memory import Memory
from phantom_market.shop.pricing.rhythm import Rhythm, random_seed
from phantom_market.shop.pricing.rule_book import rule_book

_OPENING = '{"kind": "pricer"'
# A price charged this near to the one given has only been rounded, and is no promotion.
_ROUNDED = 0.005
_warn_once = functools.cache(warn)


class Pricer:
    """Gives one shop its next prices, from what sold at the last ones. It needs only NumPy.

        pricer = Pricer("pretrained", prices=today, unit_cost=cost, price_low=low, price_high=high)
        tomorrow = pricer.step(units)

    `policy` is `pretrained`, `pretrained:dynamic`, `pretrained:wide`, `baseline:pace`, `baseline:climb`, or the `.pkl`
    of a policy that was trained with observation version 2 or later and the shared network.
    `prices` has today's price of each product. The other arrays have a value for each product, or one for all.
    `unit_cost` is what the shop pays for one unit.
    `price_low` and `price_high` bound the prices. They default to half and twice `prices`.
    `eta_ux` is the weight of the penalty on price changes, which says how much visitors mind them.
    `rules` has the business rules of `phantom recommend`, as a dictionary or a TOML file. With None, only the bounds
    apply.
    `products` and `categories` give each product's name and category, for rules that name them.
    `seed` sets the rhythm of its price tests. It is drawn at random unless given, so that no two shops test in step.
    `random_tests=False` gives every pricer the same rhythm, and adds nothing to the policy's own moves.
    `competitor_follows=False` hides from the policy that a competitor has followed its moves, so that it raises no
    price for that reason.

    After a step, the attribute `prices` holds the prices that it returned, and `rule` names the rule that limited each.
    """

    def __init__(
        self,
        policy: StrPath = "pretrained",
        *,
        prices: ArrayLike,
        unit_cost: ArrayLike,
        price_low: ArrayLike | None = None,
        price_high: ArrayLike | None = None,
        eta_ux: float = 0.0,
        rules: Any = None,
        products: Sequence[str] | None = None,
        categories: Sequence[str] | None = None,
        seed: int | None = None,
        random_tests: bool = True,
        competitor_follows: bool = True,
    ) -> None:
        self.competitor_follows = switch("competitor_follows", competitor_follows)
        self._policy = policy if isinstance(policy, PlainPolicy) else plain_policy(policy)
        self.prices = checked("prices", prices, None, SMALLEST)
        n = len(self.prices)
        self.unit_cost = checked("unit_cost", unit_cost, n)
        self.price_low = checked("price_low", self.prices / 2 if price_low is None else price_low, n, SMALLEST)
        self.price_high = checked("price_high", self.prices * 2 if price_high is None else price_high, n, SMALLEST)
        if (
            outside := np.flatnonzero(
                (self.prices * (1 + 1e-6) < self.price_low) | (self.prices > self.price_high * (1 + 1e-6))
            )
        ).size:
            j = outside[0]
            raise InputError(
                f"prices[{j}] is {self.prices[j]:g}, but it must lie from price_low to price_high "
                f"({self.price_low[j]:g} to {self.price_high[j]:g}). Change it, or the bounds."
            )
        self.products = checked_names("products", range(n) if products is None else products, n)
        self.categories = None if categories is None else checked_names("categories", categories, n)
        self._rules = None if rules is None else rule_book(rules)
        self._limits = self._rules and self._rules.limits(
            self.products, self.categories, np.arange(n), np.zeros(n, int)
        )
        eta_ux = NOT_NEGATIVE("eta_ux", eta_ux) or (self._rules.general["eta_ux"] if self._rules else 0.0)
        rhythm = Rhythm(random_seed() if seed is None else SEED("seed", seed)) if random_tests else None
        self._memory = Memory.blank(self.prices, np.ones(n, bool), eta_ux, rhythm)
        self.rule = [""] * n

    @property
    def seed(self) -> int | None:
        """None for a pricer without random tests."""
        return self._memory.rhythm.seed if self._memory.rhythm else None

    def step(
        self,
        units: ArrayLike,
        *,
        prices: ArrayLike | None = None,
        unit_cost: ArrayLike | None = None,
        visits: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        agent_prob: ArrayLike | None = None,
        stock: ArrayLike | None = None,
        periods_left: ArrayLike | None = None,
        competitor_price: ArrayLike | None = None,
    ) -> NDArray:
        """Records the `units` of each product that sold at the last prices, and returns the next prices as an array.

        NaN in `units` marks a record that was lost.
        `prices` are those really charged, if they differ from the ones last returned. For a policy of observation
        version 3 or later, a different price with NaN units is taken for a promotion, and the product goes back to the
        price last returned.
        `unit_cost` replaces the costs from the coming period on.
        `visits`, `weight` and `agent_prob` are each product's sums over its visits, where the shop records them.
        `stock` is the units now on hand: 0 if sold out, and NaN if unlimited. For limited stock, `unit_cost` should be
        the salvage value, which is what a leftover unit fetches.
        `periods_left` is how many more periods that stock must last, for each product or for all.
        `competitor_price` is the competitor's price in the period just ended. NaN marks a reading that was missed.
        """
        n = len(self.prices)
        if visits is None and (weight is not None or agent_prob is not None):
            raise InputError("weight and agent_prob are sums over visits, so they need visits too. Give visits=.")
        recorded = {"visits": visits, "weight": weight, "units": units, "agent_prob": agent_prob}
        traffic = [
            np.full(n, np.nan) if values is None and name != "units" else checked(name, values, n, is_record=True)
            for name, values in recorded.items()
        ]
        charged = self.prices if prices is None else checked("prices", prices, n, SMALLEST)
        news = checked_news(n, stock, periods_left, competitor_price)
        self._check_seen(news, has_stock=stock is not None)
        last_cost = self.unit_cost
        self.unit_cost = last_cost if unit_cost is None else checked("unit_cost", unit_cost, n)
        news = self._without_misread(news, charged)
        is_kept, remembered = news.sold_out, charged
        if self._policy.settings.layout.shows_stock_and_competitor:
            is_promoted = np.isnan(Traffic(*traffic).units) & ~np.isclose(charged, self.prices, _ROUNDED, 0)
            charged, is_kept = np.where(is_promoted, self.prices, charged), is_kept | is_promoted
            remembered = np.where(is_promoted, self._memory.prices, charged)
        memory = self._memory if self._memory.steps else self._memory.opened(self._policy, self.unit_cost, news)
        self._memory = memory.after(self._policy, Traffic(*traffic), remembered, news, last_cost)
        low, high = bounds = self.price_low, self.price_high
        if self._limits:
            low, high = np.fmax(low, self._limits.floor), np.fmin(high, self._limits.ceiling)
        shown = self._memory if self.competitor_follows else self._memory.without_following()
        wanted = charged * np.where(is_kept, 1.0, shown.factors(self._policy, low, high, self.unit_cost))
        if self._limits:
            wanted = self._obeyed(self._limits, wanted, charged, news, is_kept)
        else:
            self.rule = np.where(wanted == wanted.clip(*bounds), "", "bounds").tolist()
        self.prices = wanted.clip(*bounds)
        return self.prices.copy()

    def _without_misread(self, news: News, charged: NDArray) -> News:
        is_far = is_misread(news.competitor_price, charged)
        if is_far.any():
            _warn_once(
                f"The competitor's price of {self._named(is_far)} is over {FAR_COMPETITOR:g} times above or below the "
                "shop's, so it counts as a missed reading. Give both in the same currency and unit."
            )
        return news._replace(competitor_price=np.where(is_far, np.float32("nan"), news.competitor_price))

    def _obeyed(self, limits: Limits, wanted: NDArray, charged: NDArray, news: News, is_kept: NDArray) -> NDArray:
        is_excused = is_kept | ~np.isnan(news.stock) | (self.unit_cost > FAR_COST * charged)
        limits, bounds = dataclasses.replace(limits, is_excused=is_excused), (self.price_low, self.price_high)
        found = obey(limits, wanted, charged, self.unit_cost, bounds, competitor=news.competitor_price)
        self.rule = found.rule
        for rule in np.unique(found.still_broken[found.still_broken != ""]):
            _warn_once(
                f"The price of {self._named(found.still_broken == rule)} still breaks the rule {rule}. Check both."
            )
        return found.prices

    def _named(self, is_meant: NDArray) -> str:
        return f"product {some_of([repr(self.products[j]) for j in np.flatnonzero(is_meant)])}"

    def _check_seen(self, news: News, has_stock: bool) -> None:
        if self._memory.records.has_stock.any() and not has_stock:
            raise InputError(
                "The last step was given a stock and this one is not, so it would be taken for unlimited. Give "
                "stock= and periods_left= in every step, with NaN for a stock that has no limit any more."
            )
        if not self._policy.settings.layout.shows_stock_and_competitor:
            for what, values in (("stock", news.stock), ("competitor's price", news.competitor_price)):
                if not np.isnan(values).all():
                    _warn_once(
                        f"{self._policy.name} reads observation version 2 and cannot see the {what}, so its prices "
                        "take no account of it. Start a Pricer with pretrained or baseline:pace."
                    )

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Writes the pricer's memory, policy and rules to a JSON file.

        It replaces a file that holds an earlier pricer. Any other file is replaced only with `overwrite`.
        """
        is_pricer = Path(path).is_file() and Path(path).read_bytes().startswith(_OPENING.encode())
        given = ("prices", "unit_cost", "price_low", "price_high", "products", "categories")
        stored = {
            "kind": "pricer",
            "format": FORMAT,
            "observation_version": self._policy.settings.observation_version,
            **{name: getattr(self, name) for name in (*given, "rule", "competitor_follows")},
            "rules": self._rules and self._rules.as_table(),
            "memory": {"records": self._memory.records, "prices": self._memory.prices, "steps": self._memory.steps},
            "seed": self.seed,
            "policy": dataclasses.asdict(self._policy),
        }
        write_bytes(output_file(path, overwrite or is_pricer, flag="path"), to_json(stored, None).encode())

    @classmethod
    def load(cls, path: StrPath) -> Pricer:
        """Returns the pricer that `save` wrote to `path`, ready to go on where it left off. It needs no other file."""
        content = input_file(path, "pricer's file").read_bytes()
        check_json_nesting(content, path)
        try:
            stored = upgrade(dict(json.loads(content)), path)
            if stored["kind"] != "pricer":
                raise KeyError("kind")
            check_observation_version(stored["observation_version"], path)
            given = ("prices", "unit_cost", "price_low", "price_high", "rules", "products", "categories")
            policy: Any = PlainPolicy.from_dict(stored["policy"])
            pricer, memory = cls(policy, **{name: stored[name] for name in given}), stored["memory"]
            pricer.competitor_follows = bool(stored.get("competitor_follows", True))
            fresh = pricer._memory.opened(policy) if memory["steps"] else pricer._memory
            records, prices = _like((fresh.records, fresh.prices), (memory["records"], memory["prices"]))
            rhythm = None if stored.get("seed") is None else Rhythm(SEED("seed", stored["seed"]))
            pricer._memory, pricer.rule = Memory(records, prices, int(memory["steps"]), rhythm), stored["rule"]
            # Weights that do not fit fail here, and not in the next step.
            ready = pricer._memory if memory["steps"] else pricer._memory.opened(policy)
            ready.factors(policy, pricer.price_low, pricer.price_high, pricer.unit_cost)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, IndexError, AttributeError, StopIteration) as error:
            raise InputError(
                f"{path} is cut short, or is not a pricer. Use a whole file that Pricer.save wrote."
            ) from error
        return pricer

    def __repr__(self) -> str:
        return f"<Pricer {self._policy.name}: {len(self.prices):,} products, {self._memory.steps:,} steps>"


def _like(model: Any, values: Any) -> Any:
    """Nested lists as the tuples and arrays of `model`."""
    if isinstance(model, tuple):
        parts = [_like(part, own) for part, own in zip(model, values, strict=True)]
        return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)
    if not np.isfinite(array := np.array(values, model.dtype).reshape(model.shape)).all():
        raise ValueError("not finite")
    return array
