"""Lists the features in each version of the observation.

An observation holds the features of every product in turn, and then those of the whole shop; docs/market.md explains
each one. Stored policies and datasets name their version, so a change of order or meaning needs a new entry in
`LAYOUTS`, and the old entries stay.
"""

from __future__ import annotations

import dataclasses
import importlib
from types import ModuleType
from typing import Any

from phantom_market.common.arrays import Array
from phantom_market.common.rules import ListOf, choice, text
from phantom_market.common.upgrade import NewerFormat
from phantom_market.common.writes import StrPath
from phantom_market.shop.waves import PRODUCT_PERIODS, SHOP_PERIODS


@dataclasses.dataclass(frozen=True)
class Layout:
    """The features of one version, and the module that makes them. Masks need the features `position` and `width`.

    That module, the `observer`, has the same three functions in every version, and each uses what it needs of:

        start_records(listed, eta_ux, news, catalogue, prices, seed)
        add_step(settings, records, traffic, prices, previous, news, cost)
        observe(settings, catalogue, prices, records, elapsed)

    needs_clicks: it is shown simulated visits and clicks where a shop records none. The other versions can price a
    real shop: they also run on NumPy, their records have `sales`, `has_stock` and `without_following`, and `observe`
    also takes a `time`.
    has_random_waves: a policy times its price tests by waves that follow the `seed`.
    """

    product_features: tuple[str, ...]
    shop_features: tuple[str, ...]
    module: str
    needs_clicks: bool = False
    has_random_waves: bool = False

    def extended(self, features: tuple[str, ...]) -> Layout:
        """With further features after each product's own, as parts show them."""
        return dataclasses.replace(self, product_features=(*self.product_features, *features)) if features else self

    @property
    def observer(self) -> ModuleType:
        return importlib.import_module(self.module)

    @property
    def shows_stock_and_competitor(self) -> bool:
        return {"stock_limited", "competitor_seen"} <= set(self.shop_features)

    def size(self, n_products: int) -> int:
        return n_products * len(self.product_features) + len(self.shop_features)

    def products_in(self, size: int) -> int | None:
        """The number of products in an observation of this version and size, or None if none has that size."""
        n_products, spare = divmod(size - len(self.shop_features), len(self.product_features))
        return n_products if n_products > 0 and not spare else None

    def split(self, obs: Array) -> tuple[Array, Array]:
        """(..., size) as the products' features (..., P, F) and the shop's (..., G)."""
        products, shop = obs[..., : -len(self.shop_features)], obs[..., -len(self.shop_features) :]
        width = len(self.product_features)
        return products.reshape(*obs.shape[:-1], products.shape[-1] // width, width), shop

    def feature(self, obs: Array, whose: str, name: str) -> Array:
        """One feature by name: (..., P) for `"product"`, (..., 1) for `"shop"`."""
        products, shop = self.split(obs)
        if whose == "product":
            return products[..., self.product_features.index(name)]
        return shop[..., self.shop_features.index(name), None]

    def importance(self, products: Array) -> Array | None:
        """(..., P): each product's weight in a mean over products, if that is the first feature."""
        return products[..., 0] if self.product_features[0] == "importance" else None

    def room_to_bounds(self, obs: Array) -> tuple[Array, Array]:
        """How far each log price may fall and rise, each (..., P)."""
        position, width = self.feature(obs, "product", "position"), self.feature(obs, "product", "width")
        return position * width, (1 - position) * width


WINDOWS = ("fast", "slow", "local")
PRODUCT_FEATURES = (
    "position",
    "width",
    "margin",
    *(f"{window}_{signal}" for signal in ("interest", "sales", "offset") for window in WINDOWS),
    "local_evidence",
    "sold_offset",
    "sold_evidence",
)
SHOP_FEATURES = (
    "elapsed",
    "position",
    *(f"{window}_{signal}" for signal in ("interest", "sales", "offset", "agents") for window in WINDOWS),
    "sold_offset",
    "sold_evidence",
)


# Version 2 regresses demand on price: for each of two signals at two speeds.
REGRESSIONS = tuple(f"{signal}_{speed}" for signal in ("sales", "conversion") for speed in ("fast", "slow"))
_PRODUCT_FEATURES_2 = (
    *("importance", "position", "width", "room_below", "room_above", "margin", "share", "units", "drought"),
    *(
        "last_move",
        "fast_offset",
        "slow_offset",
        "start_offset",
        "sold_offset",
        "fast_surprise",
        "slow_surprise",
        "interest",
    ),
    *(
        f"{kind}_{figure}_{name}"
        for kind in ("own", "relative")
        for figure in ("gradient", "evidence")
        for name in REGRESSIONS
    ),
    *("evidence_offset_fast", "evidence_offset_slow"),
)
_SHOP_FEATURES_2 = (
    *(
        "young",
        "recent",
        "eta_ux",
        "alone",
        "has_visits",
        "has_clicks",
        "margin",
        "units",
        "interest",
        "noise",
        "surprise",
    ),
    *(
        f"{kind}_{figure}_{name}"
        for kind in ("total", "pooled")
        for figure in ("gradient", "evidence")
        for name in REGRESSIONS
    ),
    *("evidence_offset_fast", "evidence_offset_slow"),
)

# Version 3 adds these to version 2.
STOCK_FEATURES = (
    *("stock_limited", "stock_cover_fast", "stock_cover_slow", "stock_cover_forecast", "clearing_move"),
    *("stock_urgency", "stock_time", "stock_level", "sold_out", "sold_out_often"),
)
COMPETITOR_FEATURES = (
    *("competitor_seen", "competitor_gap", "competitor_move", "competitor_offset"),
    *("following_at_once", "following_lasting", "following_evidence", "competitor_noise"),
)
_EFFECTS = ("fast_gap_effect", "slow_gap_effect", "asymmetry", "cross_elasticity", "others_effect")
FILTER_FEATURES = (
    *("gradient_lasting", "gradient_unfollowed", "gradient_immediate", "doubt_lasting", "doubt_immediate", "best_move"),
    *(*_EFFECTS, "gap_evidence", "cross_evidence", "demand_noise", "forecast_error", "forecast_bias", "outage"),
)
_SHOP_FEATURES_3 = (
    "stock_limited",
    "competitor_seen",
    "following_share",
    *_EFFECTS,
    "doubt_lasting",
)
_PRODUCT_FEATURES_3 = (*_PRODUCT_FEATURES_2, *STOCK_FEATURES, *COMPETITOR_FEATURES, *FILTER_FEATURES)
_FIXED_WAVES = tuple(f"{wave}_{speed}" for speed in ("fast", "slow") for wave in ("sine", "cosine"))

# Version 4 adds these to version 3, and has other waves. With a dot, a name cannot be that of a user's feature.
MONEY_FEATURES = (
    *("money.move", "cost.move", "money.offset", "cost.offset"),
    *("money.gradient", "money.doubt", "money.best_move"),
    *("demand.trend", "demand.shift_fast", "demand.shift_slow", "demand.shift_lasting"),
)
_SHOP_FEATURES_4 = ("money.general", "demand.swings", "money.gradient", "money.move")


def _random_waves(periods: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"wave.{figure}_{period}" for period in periods for figure in ("height", "change"))


# No two versions may share a size, so that a policy can tell an observation that is not its own. Each has a
# multiple of 5 features for a product, and the numbers of the shop's leave different remainders: 1, 4, 2 and 3.
LAYOUTS = {
    1: Layout(PRODUCT_FEATURES, SHOP_FEATURES, "phantom_market.shop.observation", needs_clicks=True),
    2: Layout(_PRODUCT_FEATURES_2, _SHOP_FEATURES_2, "phantom_market.shop.observation_2"),
    3: Layout(
        _PRODUCT_FEATURES_3, (*_SHOP_FEATURES_2, *_SHOP_FEATURES_3, *_FIXED_WAVES), "phantom_market.shop.observation_3"
    ),
    4: Layout(
        (*_PRODUCT_FEATURES_3, *MONEY_FEATURES, *_random_waves(PRODUCT_PERIODS)),
        (*_SHOP_FEATURES_2, *_SHOP_FEATURES_3, *_SHOP_FEATURES_4, *_random_waves(SHOP_PERIODS)),
        "phantom_market.shop.observation_4",
        has_random_waves=True,
    ),
}


def features_rule(name: str, raw: Any) -> tuple[str, ...]:
    """Names, or `none`."""
    is_none = isinstance(raw, str) and raw.strip().lower() == "none"
    return () if is_none else ListOf(text, distinct=True, may_be_empty=True)(name, raw)


def version_rule(name: str, raw: Any) -> int:
    return int(choice(*map(str, LAYOUTS))(name, raw))


def check_observation_version(version: Any, source: StrPath) -> None:
    if not isinstance(version, int) or version not in LAYOUTS:
        raise NewerFormat(
            f"{source} was made for observation version {version}, but this release has versions 1 to "
            f"{max(LAYOUTS)}. Use the release that wrote it, or make it again."
        )
