"""Writes the sentences and tables about control groups and reviews that the terminal and the pages share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.console import amount, counted, money
from phantom_market.retail.pages.price_words import price_text, product_label

Table = tuple[list[str], list[list[str]]]


def _interval(gain: Mapping[str, Any]) -> str:
    return f"{gain['ci95'][0]:+.1%} to {gain['ci95'][1]:+.1%}"


def verdict(review: Mapping[str, Any]) -> str:
    if not review["gain"]:
        return "No gain can be measured, since the ledger has no control group: start one with --control_share 0.2."
    name, noun = review["objective"], review["period"]
    if (gain := review["gain"][name])["mean"] is None:
        return f"No gain can be measured as a share, since the {name} without the lists would not be clearly positive."
    span = f"after {counted(review['periods'], noun)}"
    if review["has_ended"] and review["outcome"] != "undecided":
        span += " of a trial that has ended"
    way = f"{abs(gain['mean']):.1%} {'above' if gain['mean'] > 0 else 'below'}"
    found = f"{span}, the treated group's {name} is {way} what it would have been (95% interval {_interval(gain)})"
    if review["outcome"] == "loses":
        return f"The price lists lose {'money' if name == 'profit' else name}: {found}."
    if review["outcome"] == "pays":
        if review["substitution"] and review["substitution"]["whole_shop"] < 0:
            return f"The price lists pay only at the other products' expense: {found}, but the control group lost more."
        return f"The price lists pay: {found}."
    if review["has_ended"]:
        return f"The trial ended too early to tell: {found}."
    if not review["periods_left"] and (shared := review["substitution"]):
        low, high = shared["uncorrected"]["ci95"]
        if low > 0 or high < 0:
            return (
                f"The result depends on how many buyers merely switch between the shop's products: {span}, the treated "
                f"group's {name} is {shared['uncorrected']['mean']:+.1%} against the control group's, but its true "
                f"gain may lie anywhere from {_interval(gain)}, and only holding out whole categories would settle it."
            )
    left = f"about {counted(review['periods_left'], f'more {noun}')}" if review["periods_left"] else "over a year more"
    return f"It is too early to tell: {found}, and a change of that size would take {left} to prove."


def gain_table(review: Mapping[str, Any]) -> Table:
    rows = [
        [
            name,
            *(("", "") if gain["mean"] is None else (f"{gain['mean']:+.1%}", _interval(gain))),
            *(amount(gain[key]) if name == "units" else money(gain[key]) for key in ("actual", "expected")),
        ]
        for name, gain in review["gain"].items()
    ]
    return ["treated group", "gain", "95% interval", "with the lists", "without them"], rows


def _drawn(design: Mapping[str, Any]) -> str:
    share = f", with {design['past_share']:.0%} of the past {design['measure']}" if design["past_share"] else ""
    units = counted(design["control"] + design["treated"], design["unit"])
    return (
        f"The control group is {design['control']:,} of {units}{share}. It was chosen at random on the sales up to "
        f"{design['since']}"
    )


def _apart(design: Mapping[str, Any]) -> str:
    return (
        f"Each {design['unit']} is wholly in one group, so buyers who switch between its products do not bias the "
        f"result. Buyers who switch to another {design['unit']} would."
    )


def control_lines(document: Mapping[str, Any]) -> list[str]:
    """What a price list says of its control group."""
    review = document.get("review")
    lines = [review["verdict"]] if review and review["outcome"] != "loses" else []  # A loss is the list's warning.
    if not (design := document.get("control")):
        return [*lines, "The trial ends here, and this list prices the former control group too."] if review else []
    lines.append(f"{_drawn(design)}. It keeps the shop's own prices, to which no rule is applied.")
    if not document["is_first_of_trial"]:
        return lines
    lines.append(
        "Products of both groups may take each other's buyers, so the review will correct for that. It widens the "
        "interval, which whole stores or categories would not need."
        if design["shares_buyers"]
        else _apart(design)
    )
    moving, held = design["detectable"], design["detectable_if_held"]
    lines.append(
        f"By the shop's own past, the smallest gain in {design['measure']} that this trial has an 80% chance of "
        f"proving is {_by_horizon(moving, document['period'])}."
    )
    if held["13"] and held["13"] < 0.8 * (moving["13"] or 10):
        gains = _by_horizon(held, document["period"])
        lines[-1] += f" If the shop stops changing the control group's prices itself, it is {gains}."
    return lines


def trial_decisions(document: Mapping[str, Any]) -> list[str]:
    """The `control_lines` that a shop acts on: the verdict so far, or what a new trial will be able to prove."""
    lines = control_lines(document)
    if document["is_first_of_trial"]:
        return [*lines[:-3], f"{_drawn(document['control'])}.", lines[-1]]
    # The last line about a running trial only describes its design again.
    return lines[:-1] if document["control"] else lines


def _by_horizon(gains: Mapping[str, float | None], noun: str) -> str:
    first, second, third = (
        f"{'over 1,000%' if gain is None else f'{gain:.1%}'} after {n}" for n, gain in gains.items()
    )
    return f"{first} {noun}s, {second} and {third}"


def design_lines(review: Mapping[str, Any]) -> list[str]:
    """What a review says of its control group."""
    lines = [f"{_drawn(review['control'])}. The intervals hold however often you look."]
    if not (found := review["substitution"]):
        return [*lines, _apart(review["control"])]
    if found["uncorrected"]["mean"] is None:
        return lines
    return [
        *lines,
        f"The gain is corrected for buyers who switch between the groups' products; uncorrected, it is "
        f"{found['uncorrected']['mean']:+.1%}. By the shop's total sales, up to {found['most']:.0%} of the buyers that "
        "a move wins or loses may be such switchers, and the intervals cover all of that range. With the control "
        f"group counted in, the shop's {review['objective']} changed by about {found['whole_shop']:+.1%}.",
    ]


def charged_lines(review: Mapping[str, Any]) -> list[str]:
    found, lists = review["charged"], counted(review["lists"], "list")
    if not found["listed"]:
        return [f"The sales show none of the prices in {lists}, so it is not known whether they were charged."]
    sentences = [
        f"Of {counted(found['listed'], 'price')} in {lists}, {found['charged']:,} "
        f"({found['charged'] / found['listed']:.0%}) were really charged."
    ]
    if found["moves"]:
        sentences.append(f"That includes {found['moves_charged']:,} of {counted(found['moves'], 'price change')}.")
    if found["unseen"]:
        sentences.append(f"Another {found['unseen']:,} had no sale to show their price.")
    lines = [" ".join(sentences)]
    if review["gain"] and found["charged"] < found["listed"]:
        lines.append("Products stay in their group whatever was charged, so the gain is that of the lists as followed.")
    if found["control_changed"]:
        lines.append(
            f"In the control group, the shop itself changed {found['control_changed']:,} of "
            f"{counted(found['control'], 'price')}. The gain is measured against that pricing."
        )
    return lines


def _label(review: Mapping[str, Any], row: Mapping[str, Any]) -> str:
    return f"{row['market']} / {product_label(row)}" if review["markets"] > 1 else product_label(row)


def overruled_table(review: Mapping[str, Any]) -> Table:
    rows = review["charged"]["overruled"]
    cells = [[_label(review, row), price_text(row["listed"]), price_text(row["charged"])] for row in rows]
    return [f"overruled in the last list ({len(rows):,})", "listed", "charged"], cells


def forecast_lines(review: Mapping[str, Any]) -> list[str]:
    if not (found := review["forecasts"]):
        return [f"The last list has no forecast for the products sold in the last {review['period']}."]
    total = f" ({found['sold'] / found['forecast'] - 1:+.1%})" if found["forecast"] else ""
    each = (
        f" Product by product, it was off by {found['error']:.0%} of the units." if found["error"] is not None else ""
    )
    return [
        f"For the {review['period']} of {found['period']}, the list forecast {amount(found['forecast'])} units, and "
        f"{amount(found['sold'])} were sold{total}.{each}"
    ]


def forecast_table(review: Mapping[str, Any]) -> Table:
    rows = [
        [
            _label(review, row),
            *map(amount, (row["forecast"], row["sold"])),
            price_text(row["listed"]),
            "" if row["charged"] is None else price_text(row["charged"]),
        ]
        for row in (review["forecasts"] or {}).get("furthest_off", ())
    ]
    return ["furthest off", "forecast", "sold", "listed", "charged"], rows
