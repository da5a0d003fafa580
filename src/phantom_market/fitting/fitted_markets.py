"""From clean sales rows to fitted series, and from those to the entries of a markets file."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.core.errors import InputError
from phantom_market.core.memory import check_memory
from phantom_market.fitting import demand
from phantom_market.fitting.demand import Cells, Fit
from phantom_market.fitting.sales_table import Sales
from phantom_market.market.fields import MAX_MARKETS, MAX_PRODUCTS
from phantom_market.market.parts.normal import share_above

# The data says nothing of prices further than this beyond those seen.
_BOUND_MARGIN = 1.05
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
# One row in this many is held out to measure the error, from at most so many rows.
_HELD_OUT_EVERY, _MOST_CHECKED_ROWS = 5, 500_000
_FIELDS = ("price_low", "price_high", "unit_cost", "valuation", "valuation_cv", "popularity")


@dataclasses.dataclass(frozen=True)
class Fitted:
    """rows: series, relative price, units and standardised controls, sorted. series: one row for each series."""

    rows: pl.DataFrame
    series: pl.DataFrame
    fit: Fit
    heldout_error: dict[str, float] | None

    def examples(self, sales: Sales, most: int = 9) -> list[dict[str, Any]]:
        """Data and curve for the largest series, of as many different products as possible."""
        ranked = self.series.sort("rows", "total", descending=True, maintain_order=True)
        chosen = (
            ranked.with_columns(turn=pl.int_range(pl.len()).over("product"))
            .sort("turn", maintain_order=True)
            .head(most)
        )
        found = []
        for one in chosen.sort("series").iter_rows(named=True):
            own = self.rows.filter(pl.col("series") == one["series"])
            own = own.gather_every(max(1, own.height // 400))
            grid = np.linspace(one["price_low"], one["price_high"], 60)
            controls = _controls(own)
            flat = np.zeros((len(grid), controls.shape[1]))
            effect = np.exp(controls @ self.fit.parameters[one["series"], self.fit.shaping.stop :])
            found.append(
                {
                    "title": f"{sales.markets[one['market']]} / {sales.products[one['product']]}",
                    "prices": own["price"].to_numpy() * one["median_price"],
                    "units": own["units"].to_numpy() / effect,
                    "grid": grid,
                    "curve": self.fit.predict(np.full(len(grid), one["series"]), grid / one["median_price"], flat)[0],
                }
            )
        return found


def fit_series(sales: Sales) -> Fitted:
    series = _describe_series(sales)
    names = [name for name in sales.rows.columns if name.startswith("control_")]
    # Sorted on every column, so that the order of a file's rows changes nothing.
    rows = (
        sales.rows.lazy()
        .join(series.lazy().select("market", "product", "series", "median_price"), on=["market", "product"])
        .select(
            "series",
            pl.col("price") / pl.col("median_price"),
            *(pl.col(name) / (sales.rows[name].std() or 1.0) for name in names),
            "units",
        )
        .with_columns(pl.col(name) - pl.col(name).mean().over("series") for name in names)
        .sort("series", "price", *names, "units")
        .collect()
    )
    products, cells = series["product"].to_numpy(), _cells(rows)
    fit = demand.fit_demand(demand.WILLINGNESS, cells, products)
    series = _with_parameters(series, fit, _own_slopes(cells, series.height))
    return Fitted(rows, series, fit, _heldout_error(rows, products))


def _describe_series(sales: Sales) -> pl.DataFrame:
    price = pl.col("price")
    series = (
        sales.rows.group_by("market", "product")
        .agg(
            rows=pl.len(),
            total=pl.col("units").sum(),
            lowest=price.min(),
            highest=price.max(),
            median_price=price.median(),
            unit_cost=pl.col("cost").median(),
            **{f"quantile_{i}": price.quantile(q, "linear") for i, q in enumerate(_QUANTILES)},
        )
        .sort("market", "product")
        .with_row_index("series")
    )
    widest = int(np.bincount(series["market"].to_numpy()).max())
    if len(sales.markets) > MAX_MARKETS or widest > MAX_PRODUCTS:
        raise InputError(
            f"The sales have {len(sales.markets):,} markets of up to {widest:,} products, but the limits are "
            f"{MAX_MARKETS:,} and {MAX_PRODUCTS:,}. Check --market and --product, or fit a part of the file."
        )
    check_memory(
        {"the number of markets and products": 3000.0 * len(sales.markets) * min(len(sales.products), MAX_PRODUCTS)}
    )
    return series.with_columns(price_low=pl.col("lowest") / _BOUND_MARGIN).with_columns(
        unit_cost=pl.coalesce("unit_cost", "price_low"),
        price_high=pl.max_horizontal("highest", "unit_cost") * _BOUND_MARGIN,
    )


def _controls(rows: pl.DataFrame) -> NDArray:
    columns = [rows[name].to_numpy() for name in rows.columns if name.startswith("control_")]
    return np.column_stack(columns) if columns else np.zeros((rows.height, 0))


def _cells(rows: pl.DataFrame) -> Cells:
    series, price, controls, units = (
        rows["series"].to_numpy(),
        rows["price"].to_numpy(),
        _controls(rows),
        rows["units"].to_numpy(),
    )
    is_new = (np.diff(series) != 0) | (np.diff(price) != 0) | (controls[1:] != controls[:-1]).any(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    sums = np.diff(starts, append=len(series)), np.add.reduceat(units, starts), np.add.reduceat(units**2, starts)
    return Cells(series[starts].astype(np.int32), price[starts], controls[starts], *sums)


def _own_slopes(cells: Cells, n_series: int) -> NDArray:
    """Each series' own log-log slope, unpooled and free to be positive."""
    return demand.fit_demand(demand.LOG_LOG, cells, np.arange(n_series), rounds=1).parameters[:, 1]


def _heldout_error(rows: pl.DataFrame, products: NDArray) -> dict[str, float] | None:
    """Both curves, fitted again without a fifth of the rows and scored on those."""
    rng = np.random.default_rng(0)
    if rows.height > _MOST_CHECKED_ROWS:  # A sample of whole series is enough to measure an error.
        is_sampled = rng.random(len(products)) < _MOST_CHECKED_ROWS / rows.height
        is_sampled[0] = True
        rows = rows.filter(is_sampled[rows["series"].to_numpy()])
    is_held = rng.permutation(rows.height) % _HELD_OUT_EVERY == 0
    kept = rows.filter(~is_held)
    held = rows.filter(is_held).filter(pl.col("series").is_in(kept["series"].unique().implode()))
    if held.height < 2 or not held["units"].sum():
        return None
    errors, cells = {"rows": float(held.height)}, _cells(kept)
    for name, curve in (("model", demand.WILLINGNESS), ("log_log", demand.LOG_LOG)):
        predicted, _ = demand.fit_demand(curve, cells, products).predict(
            held["series"].to_numpy(), held["price"].to_numpy(), _controls(held)
        )
        errors[name] = float(np.abs(predicted - held["units"].to_numpy()).sum() / held["units"].to_numpy().sum())
    return errors | {"rows": held.height}


def _with_parameters(series: pl.DataFrame, fit: Fit, own_slopes: NDArray) -> pl.DataFrame:
    def log_fields(shape: NDArray) -> tuple[NDArray, NDArray]:
        valuation, cv = demand.valuation_and_cv(shape)
        return np.log(valuation), np.log(cv)

    shape, covariance = fit.parameters[:, fit.shaping], fit.covariance[:, fit.shaping, fit.shaping]
    relative_valuation, cv = demand.valuation_and_cv(shape)
    jacobian = demand.derivatives(log_fields, shape)
    spread = np.einsum("asi,sij,bsj->abs", jacobian, covariance, jacobian)
    errors = np.sqrt(np.maximum(np.einsum("aas->as", spread), 1e-18))
    willing, half_width = share_above(1.0, relative_valuation, cv), 1.96 * np.sqrt(covariance[:, 1, 1])

    low, high, cost, median = (
        series[name].to_numpy() for name in ("price_low", "price_high", "unit_cost", "median_price")
    )
    valuation, grid = relative_valuation * median, np.linspace(low, high, 60)
    best = np.argmax((grid - cost) * share_above(grid, valuation, cv), axis=0)
    has_moved, has_sold = (series["highest"] > series["lowest"] * 1.001).to_numpy(), series["total"].to_numpy() > 0
    flags = {
        "price never moved": ~has_moved,
        "no sales": ~has_sold,
        "demand rises with price": has_moved & has_sold & (own_slopes > 0),
        "best price at a bound": (best == 0) | (best == len(grid) - 1),
        "cost above every price": cost >= series["highest"].to_numpy(),
        f"willing share held at its floor of {demand.LEAST_WILLING}": willing < demand.LEAST_WILLING + 1e-3,
        "cv held at its ceiling of 2": cv > 1.995,
    }
    return series.with_columns(
        valuation=valuation,
        valuation_cv=cv,
        popularity=np.exp(fit.parameters[:, 0]) / willing,
        elasticity=-np.exp(shape[:, 1]),
        elasticity_ci95=-np.exp(shape[:, 1:] + half_width[:, None] * [1, -1]),
        willing_share=willing,
        dispersion=fit.dispersion,
        log_valuation_se=errors[0],
        log_valuation_cv_se=errors[1],
        valuation_cv_correlation=np.clip(spread[0, 1] / errors.prod(axis=0), -1, 1),
        price_quantiles=pl.concat_list(f"quantile_{i}" for i in range(len(_QUANTILES))),
        flags=pl.Series(
            [[name for name, found in flags.items() if found[i]] for i in range(len(cv))], dtype=pl.List(pl.String)
        ),
    )


def market_entries(sales: Sales, fitted: Fitted) -> list[dict[str, Any]]:
    """Every market lists every product, with popularity 0 where it has none, unless that would pass the limit."""
    notes = ("rows", "median_price", "elasticity", "elasticity_ci95", "willing_share", "dispersion", "flags")
    notes += ("log_valuation_se", "log_valuation_cv_se", "valuation_cv_correlation", "price_quantiles")  # type: ignore[assignment]
    by_market: list[dict[int, dict[str, Any]]] = [{} for _ in sales.markets]
    absent: dict[int, dict[str, Any]] = {}
    for one in fitted.series.iter_rows(named=True):
        by_market[one["market"]][one["product"]] = one
        blank = dict.fromkeys(notes) | {"popularity": 0.0, "rows": 0, "flags": ["not sold here"]}
        absent.setdefault(one["product"], one | blank | {"price_quantiles": one["price_quantiles"]})

    entries = []
    for name, sold in zip(sales.markets, by_market, strict=True):
        listed = range(len(sales.products)) if len(sales.products) <= MAX_PRODUCTS else list(sold)
        own = [sold.get(product) or absent[product] for product in listed]
        entry = {field: [one[field] for one in own] for field in _FIELDS}
        entry["popularity"] = (np.array(entry["popularity"]) / sum(entry["popularity"])).tolist()
        fit = {note: [one[note] for one in own] for note in notes}
        entries.append(
            {
                "name": name,
                "products": [sales.products[product] for product in listed],
                **_rounded(entry | {"fit": fit}),
            }
        )
    return entries


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def overall_notes(sales: Sales, fitted: Fitted) -> dict[str, Any]:
    return _rounded(
        {
            "columns": sales.columns,
            "rows": sales.rows.height,
            "not_used": sales.not_used,
            "notes": sales.notes,
            "series": fitted.series.height,
            "elasticity_quantiles": np.quantile(fitted.series["elasticity"].to_numpy(), [0.1, 0.5, 0.9]).tolist(),
            "heldout_error": fitted.heldout_error,
        }
    )
