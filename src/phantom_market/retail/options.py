"""The options of `recommend`, `review`, `backtest` and `fit sales`. Each command turns its flags into one of these."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.options import BOM_OPTION, option
from phantom_market.common.rules import SEED, Number, choice, switch, text
from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.sales.options import KNOWN_GROUP, ReadingOptions
from phantom_market.shop.pricing.rule_book import RuleOptions

PLAN, USUAL_POLICY = "plan", "pretrained"
_POLICIES = "pretrained, pretrained:dynamic, baseline:pace, baseline:climb, or a .pkl of observation version 2 or later"
_TRIAL_GROUP = "a control group, by which phantom review measures the gain"


def _elasticity(name: str, raw: Any) -> float:
    if not 0.1 <= abs(value := Number(-math.inf)(name, raw)) <= 30:
        raise InputError(
            f"{name} is {value:g}, but it must lie between -30 and -0.1. Write -2.5 if a rise of 1% loses "
            "2.5% of the units."
        )
    return -abs(float(value))


def _fee_percent(name: str, raw: Any) -> float:
    if not 0 <= (value := Number(-math.inf)(name, str(raw).removesuffix("%"))) < 100:
        raise InputError(f"{name} is {value:g}, but fees must be from 0% to under 100% of a price. Write 2.9 for 2.9%.")
    return float(value)


def _loss(name: str, raw: Any) -> float:
    value = Number(-math.inf)(name, str(raw).removesuffix("%")) / (100 if str(raw).endswith("%") else 1)
    if not 0 <= value < 1:
        raise InputError(f"{name} is {value:g}, but it must be a share from 0 to under 1. Write 0.02 for 2%.")
    return float(value)


def _control_share(name: str, raw: Any) -> float:
    if not 0 < (value := Number(-math.inf)(name, raw)) < 1:
        fix = "To end a trial, use --end_control." if value == 0 else "Write 0.2 for a fifth of the business."
        raise InputError(f"{name} is {value:g}, but it must be a share above 0 and below 1. {fix}")
    return float(value)


@dataclasses.dataclass(frozen=True)
class FittingOptions(ReadingOptions):
    demand: str = option(
        choice("auto", "normal", "elastic"),
        "the form of the demand curve; auto chooses by the forecast error on held-out rows",
        "auto",
    )
    elasticity: float | None = option(
        _elasticity, "your prior for the typical price elasticity, such as -2.5", None, KNOWN_GROUP
    )
    events: str | None = option(
        text, "a table of past and planned campaigns, with the columns name, start and end", None, KNOWN_GROUP
    )


@dataclasses.dataclass(frozen=True)
class PricingOptions(RuleOptions, FittingOptions):
    objective: str | None = option(
        choice("profit", "revenue"), "what the prices should maximise; profit, the default, needs costs"
    )
    bom: bool = option(BOM_OPTION.rule, BOM_OPTION.help, False)


@dataclasses.dataclass(frozen=True)
class TrialOptions:
    control_share: float | None = option(
        _control_share, "the share of the business that keeps the shop's own prices, such as 0.2", None, _TRIAL_GROUP
    )
    control_unit: str | None = option(
        choice("store", "category", "product"),
        "what is randomised (default: the kind that can prove the smallest gain)",
        None,
        _TRIAL_GROUP,
    )
    control_anyway: bool = option(
        switch, "start the trial even if it cannot prove the expected gain within a year", False, _TRIAL_GROUP
    )
    end_control: bool = option(
        switch, "dissolve the ledger's control group, and price every product from now on", False, _TRIAL_GROUP
    )


@dataclasses.dataclass(frozen=True)
class RecommendOptions(TrialOptions, PricingOptions, CatalogueOptions):
    out: str | None = option(
        text,
        "the file for the price list: .csv, .xlsx, .json or .parquet. The shop's ledger is kept beside it "
        "(default: prices.csv, without a ledger)",
    )
    report: str | None = option(text, "also write the list as an HTML page, to this file")
    changes_only: bool = option(
        switch, "write a file to import into the shop's system, and one that undoes it, in place of the list", False
    )
    dry_run: bool = option(switch, "record nothing in the ledger, as for trying other rules", False)
    overwrite: bool = option(switch, "replace the list and the page if they exist", False)
    policy: str = option(text, f"{PLAN} maximises profit under the fitted demand; or name a policy: {_POLICIES}", PLAN)
    ledger: str | None = option(
        text,
        "the .jsonl file that records every list (default: the shop's own, in the folder of --out)",
        None,
        KNOWN_GROUP,
    )
    seed: int | None = option(
        SEED, "the seed of the price tests (default: the ledger's, which is drawn at random)", None, KNOWN_GROUP
    )
    split_variants: bool = option(
        switch, "let variants of a product that have one price get different ones", False, KNOWN_GROUP
    )
    fee_percent: float = option(
        _fee_percent, "fees as a percentage of what a buyer pays, such as 2.9 for cards", 0.0, KNOWN_GROUP
    )
    fee_per_order: float = option(
        Number(0), "what each order costs you in fees and shipping, less what its buyer pays for that", 0.0, KNOWN_GROUP
    )
    competitor_follows: bool = option(
        switch,
        "count on a competitor to follow moves as it has; false prices as if it would not",
        True,
        KNOWN_GROUP,
    )
    max_revenue_loss: float | None = option(_loss, "the largest share of the revenue to give up, such as 0.02")
    max_units_loss: float | None = option(_loss, "the largest share of the units to give up, such as 0.02")

    def __post_init__(self) -> None:
        given = [f"--{name}" for name in ("control_share", "control_unit", "end_control") if getattr(self, name)]
        if given and not (self.ledger or self.out or self.dry_run):
            raise InputError(
                f"{given[0]} is given, but the control group is kept in a ledger, and there is none. Add --ledger "
                "prices.jsonl or --out prices.csv, and give the same in every run."
            )
        if self.end_control and len(given) > 1:
            raise InputError(f"--end_control ends the trial, but {given[0]} asks for one. Give only one of them.")
        if self.loss_limits and self.policy.lower() != PLAN:
            raise InputError(
                f"--max_{next(iter(self.loss_limits))}_loss limits the plan, but --policy is {self.policy}, which "
                "knows no such limit. Leave one of them out."
            )
        if self.catalogue_columns and not self.catalogue:
            raise InputError("--catalogue_columns names columns of a catalogue, but there is none. Give --catalogue.")
        if self.variants and not self.catalogue:
            raise InputError(
                f"--variants is {self.variants}, which names a column of the catalogue, but there is none. Give "
                "--catalogue, or use the rule same_price."
            )

    @property
    def loss_limits(self) -> dict[str, float]:
        limits = {"revenue": self.max_revenue_loss, "units": self.max_units_loss}
        return {name: limit for name, limit in limits.items() if limit is not None}

    @property
    def is_recorded(self) -> bool:
        return bool(self.ledger or self.out) and not self.dry_run


@dataclasses.dataclass(frozen=True)
class ReviewOptions(ReadingOptions):
    ledger: str | None = option(
        text, "the .jsonl file that recommend has kept (default: the shop's own, in this folder or the sales')"
    )
    report: str | None = option(text, "also write the review as an HTML page, to this file")
    overwrite: bool = option(switch, "replace the HTML page if it exists", False)


@dataclasses.dataclass(frozen=True)
class BacktestOptions(PricingOptions):
    holdout: float = option(
        Number(0, 0.9, above=True),
        "the share of the periods to hold out for testing, taken from the end of the sales",
        0.2,
    )
    seed: int = option(
        SEED, "the random seed of the sales that are simulated when the held-out periods are replayed", 0
    )
    out: str | None = option(text, "also write the result to this JSON file, for phantom report")
    predictions: str | None = option(
        text, "write the units sold and the forecast for each held-out row to this CSV or Parquet file"
    )
    overwrite: bool = option(switch, "replace the files of --out and --predictions if they exist", False)
    policy: str = option(text, f"the policy: {_POLICIES}", USUAL_POLICY)


@dataclasses.dataclass(frozen=True)
class FitSalesOptions(FittingOptions):
    alpha: float = option(
        Number(0, 0.99),
        "the agents' share of visits, which are added to the people's visits; phantom audit estimates this share",
        0.0,
    )
    out: str | None = option(text, "the JSON file to write the fitted markets to")
    plot: str | None = option(
        text, "the .png, .svg or .pdf file to plot the sales and the fitted curves in (default: a .png beside --out)"
    )
    overwrite: bool = option(switch, "replace the files of --out and --plot if they exist", False)
