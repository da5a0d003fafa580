"""Turns fitted series into the entries of a markets file, with one market for each shelf.

A shelf is a set of products that can take each other's buyers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.demand import DRIFT_KEPT, MAX_MARKETS, MAX_PRODUCTS, MOST_TRAFFIC, crowding, share_above
from phantom_market.common.errors import InputError
from phantom_market.common.memory import check_memory
from phantom_market.retail.demand import curves, levels
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.sales.table import Sales
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import Settings

# The most products that get a table of cross-price elasticities, and the most cells in all of a file's tables.
_WIDEST_TABLE, _MOST_CELLS = 100, 2_000_000


def check_size(sales: Sales) -> None:
    pairs = sales.rows.select("market", "product").unique()
    sizes = np.bincount(sales.shelves(pairs["market"].to_numpy(), pairs["product"].to_numpy()))
    if len(sizes) > MAX_MARKETS or sizes.max() > MAX_PRODUCTS:
        raise InputError(
            f"The sales make {counted(len(sizes), 'market')} of up to {sizes.max():,} products, but the limits are "
            f"{MAX_MARKETS:,} and {MAX_PRODUCTS:,}. Name a{' finer' if sales.is_grouped else ''} column of "
            "categories with --category, or name the column of products there to fit each product alone. recommend and "
            "backtest have no such limit."
        )
    listed = min(np.bincount(sales.category * sales.is_grouped).max(), MAX_PRODUCTS)
    check_memory({"the number of markets and products": 5000.0 * len(sizes) * listed})


def market_entries(sales: Sales, fitted: Fitted, alpha: float = 0.0) -> list[dict[str, Any]]:
    """Every market lists all of its category's products, with popularity 0 where it has none, up to the limit."""
    panel, fields, notes = fitted.panel, *_by_series(fitted)
    shelves, shelf_notes = _by_shelf(fitted, fields, alpha)
    fields, notes = ({name: _rounded(column) for name, column in table.items()} for table in (fields, notes))
    firsts = np.unique(panel.product, return_index=True)[1]
    controls, effects = list(sales.columns.controls), _rounded(fitted.effects.T)
    controls = [*controls, f"log {sales.columns['competitor_price']}"] if sales.has_competitor else controls
    order, cells = np.argsort(panel.shelf, kind="stable"), int(np.sum(np.bincount(panel.shelf) ** 2))

    entries = []
    for shelf, own in enumerate(np.split(order, np.bincount(panel.shelf).cumsum()[:-1])):
        # A product that is not sold here takes its fields from a market where it is.
        listed = firsts[panel.category[firsts] == panel.category[own[0]]]
        if len(listed) > MAX_PRODUCTS:
            listed = own
        listed[np.searchsorted(panel.product[listed], panel.product[own])] = own
        here = (panel.shelf[listed] == shelf).tolist()

        def of_listed(column: list[Any], absent: Any = None, listed: NDArray = listed, here: Any = here) -> list[Any]:
            return [column[i] if is_here or absent is ... else absent for i, is_here in zip(listed, here, strict=True)]

        absent = {"rows": 0, "flags": ["not sold here"], "price_quantiles": ...}
        fit: dict[str, Any] = {name: of_listed(column, absent.get(name)) for name, column in notes.items()}
        fit["controls"] = {name: of_listed(column) for name, column in zip(controls, effects, strict=True)}
        if len(listed) <= _WIDEST_TABLE and cells <= _MOST_CELLS:
            fit["cross_price"] = [
                [
                    (fit["cross_elasticity"] if i != j else fit["elasticity"])[j] if is_here else None
                    for j in range(len(here))
                ]
                for i, is_here in enumerate(here)
            ]
        name = sales.markets[fitted.series["market"][int(own[0])]]
        if sales.is_grouped:
            name = (f"{name} / " if "market" in sales.columns else "") + sales.categories[panel.category[own[0]]]
        entries.append(
            {
                "name": name,
                "products": [sales.products[product] for product in panel.product[listed]],
                **{name: of_listed(column, 0.0 if name == "popularity" else ...) for name, column in fields.items()},
                "fit": fit | {name: _rounded(column[shelf]) for name, column in shelf_notes.items()},
                "demand": fitted.fit.curve.name,
                "records": "sales",
                **{name: _rounded(column[shelf]) for name, column in shelves.items()},
            }
        )
    return entries


def _by_series(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The markets' fields for each series, and the notes on them. `popularity` is still a number of visits."""

    def log_fields(shape: NDArray) -> tuple[NDArray, ...]:
        return tuple(np.log(curves.valuation_and_cv(shape)))

    fit, normal, median = fitted.fit, fitted.with_curve(curves.WILLINGNESS), fitted["median_price"]
    valuation, cv = curves.valuation_and_cv(normal.fit.shape)
    jacobian = curves.derivatives(log_fields, normal.fit.shape)
    spread = np.einsum("ais,sij,bjs->abs", jacobian, normal.covariance[:, :2, :2], jacobian)
    errors, willing = np.sqrt(np.maximum(np.einsum("aas->as", spread), 1e-18)), share_above(1.0, valuation, cv)
    fields = {name: fitted[name] for name in ("price_low", "price_high", "unit_cost")}
    fields |= {"valuation": valuation * median, "valuation_cv": cv, "popularity": fit.usual_units / willing}
    fields |= {"start_price": fitted["latest"], "reference_price": median}

    every = np.arange(len(median))
    grid = np.linspace(fields["price_low"], fields["price_high"], 60)
    demand = fit.on_curve(every, grid / median)
    # With the others held, a product keeps the buyers that it takes from them.
    demand *= crowding(1 + fitted.shares * (demand - 1), fit.substitution)
    flags = fitted.flags | {
        "best price at a bound": np.argmax((grid - fields["unit_cost"]) * demand, axis=0) % (len(grid) - 1) == 0,
        "cost above every price": fields["unit_cost"] >= fitted["highest"],
    }
    elasticity, interval = fitted.elasticities(median, fitted.shares)
    size, bend = fit.shape
    notes = {
        "rows": fitted["rows"],
        "median_price": median,
        "elasticity": elasticity,
        "elasticity_ci95": interval,
        "willing_share": willing,
        "dispersion": fit.dispersion,
        "flags": None,
        "log_valuation_se": errors[0],
        "log_valuation_cv_se": errors[1],
        "valuation_cv_correlation": np.clip(spread[0, 1] / errors.prod(axis=0), -1, 1),
        "price_quantiles": np.array(fitted.series["price_quantiles"].to_list()),
        "cross_elasticity": fit.substitution * fitted.shares * size,
    }
    if fitted is normal:
        flags[f"willing share held at its floor of {curves.LEAST_WILLING}"] = willing < curves.LEAST_WILLING + 1e-3
        flags[f"cv held at its ceiling of {curves.LARGEST_CV:g}"] = cv > curves.LARGEST_CV - 0.005
    else:
        units = np.maximum(fitted["total"], 0.1 * fitted.panel.lump) / np.maximum(fitted["rows"], 1)
        fields |= {"popularity": units, "willing_share": fit.usual_units / units}
        fields |= {"elasticity": -size, "curvature": (bend / size).clip(-1, 0.99)}
        errors = np.sqrt(fitted.covariance[:, [0, 1], [0, 1]]).T / size
        notes |= {"log_elasticity_se": errors[0], "curvature_se": errors[1]}
    notes["flags"] = [[name for name, found in flags.items() if found[i]] for i in every]
    return fields, notes


def _by_shelf(fitted: Fitted, fields: dict[str, Any], alpha: float) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """The fields and notes that a market has once. It also settles `popularity` and `willing_share` in `fields`."""
    fit, panel, shelf = fitted.fit, fitted.panel, fitted.panel.shelf
    n = shelf.max() + 1

    def mean(values: NDArray) -> NDArray:
        return np.bincount(shelf, fitted.shares * values)

    def largest(values: NDArray) -> NDArray:
        found = np.zeros(n)
        np.maximum.at(found, shelf, values)
        return found

    season, length, traffic_noise = _shared_swings(fitted)
    lumpiness = np.maximum(panel.lump - 1, 0) / fit.usual_units
    product_noise = np.sqrt(mean(np.log1p(fit.dispersion + lumpiness))).clip(0, 2)
    # The market's shocks are on the log of visits, which raises their mean.
    lift = np.exp((product_noise**2 + traffic_noise**2 + season**2 / 2) / 2)
    buys = float(visitor_outcomes(Settings()).means[1, 2])
    traffic = np.bincount(shelf, fields["popularity"]) / (buys * (1 - alpha) * lift)
    fields["popularity"] = fields["popularity"] / np.bincount(shelf, fields["popularity"])[shelf]
    if "willing_share" in fields:
        # Sales show only visits times the willing share, so that share is set low enough to grow at the lowest prices.
        every = np.arange(len(shelf))
        most, least = (fit.on_curve(every, fields[end] / fitted["median_price"]) for end in ("price_low", "price_high"))
        most *= crowding(mean(least)[shelf], fit.substitution)
        scale = 1 / largest(fields["willing_share"] * most.clip(2, 100))
        scale = np.maximum(scale, np.minimum(traffic / MOST_TRAFFIC, 0.2 / largest(fields["willing_share"])))
        fields["willing_share"], traffic = fields["willing_share"] * scale[shelf], traffic / scale
    has_substitutes = np.bincount(shelf) > 1
    shelves = {
        "substitution": np.where(has_substitutes, mean(fit.substitution).clip(0, 0.9), 0.0),
        "traffic": np.minimum(traffic, MOST_TRAFFIC),
        "alpha": alpha,
        **({} if alpha else {"robust_radius": 0.0}),
        **({"season": season, "season_length": length} if season else {}),
        "traffic_noise": traffic_noise,
        "product_noise": product_noise,
        "popularity_drift": np.sqrt(mean(fit.drift) * (1 - DRIFT_KEPT**2)) if panel.clock else 0.0,
    }
    notes = {
        "substitution_se": np.where(has_substitutes, np.sqrt(mean(fitted.covariance[:, -1, -1])), 0.0),
        "scale": np.minimum(MOST_TRAFFIC / traffic, 1.0),
    }
    return {name: np.broadcast_to(values, n) for name, values in shelves.items()}, notes


def _shared_swings(fitted: Fitted) -> tuple[float, float, float]:
    """The amplitude and the length of the sine that best follows the shared level, and the spread of what is left."""
    level, clock = fitted.fit.shared_level, fitted.panel.clock
    best = 0.0, 7.0, float(level.std())
    for length in levels.cycles(clock) if clock else ():
        angles = 2 * np.pi * clock.periods / length  # type: ignore[union-attr]
        waves = np.column_stack([np.sin(angles), np.cos(angles), np.ones(len(angles))])
        weights = np.linalg.lstsq(waves, level)[0]
        if (amplitude := float(np.hypot(*weights[:2]))) > max(best[0], 0.03):
            best = min(amplitude, 2.0), length, float(np.std(level - waves @ weights))
    shocks = np.sqrt(fitted.result.state.scales.kernel_sizes[:1].sum())
    return *best[:2], float(np.clip(best[2], shocks, 2.0))


def _rounded(values: Any) -> Any:
    """Arrays as lists, and floats to six figures."""
    if isinstance(values, dict):
        return {key: _rounded(item) for key, item in values.items()}
    if isinstance(values, np.ndarray | np.generic):
        values = values.tolist()
    if isinstance(values, list):
        return [_rounded(item) for item in values]
    return float(f"{values:.6g}") if isinstance(values, float) else values


def overall_notes(sales: Sales, fitted: Fitted) -> dict[str, Any]:
    elasticity, _ = fitted.elasticities(fitted["median_price"], fitted.shares)
    return _rounded(
        {
            "columns": sales.columns.as_dict(),
            "rows": sales.rows["units"].count(),
            "not_used": sales.tally.not_used,
            "notes": [*sales.tally.notes, *sales.tally.questions],
            "series": fitted.series.height,
            "elasticity_quantiles": np.quantile(elasticity, [0.1, 0.5, 0.9]),
            "heldout_error": fitted.heldout_error,
            "read_as": sales.what,
            "period": sales.noun if sales.calendar else None,
            "demand": fitted.fit.curve.name,
        }
    )
