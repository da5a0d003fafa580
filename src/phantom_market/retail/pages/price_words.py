"""Writes the sentences and tables about price lists and backtests that the terminal and the pages share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.console import counted, money

CAVEAT = "Expected figures rest on a model fitted to past sales, and only an experiment can prove a gain."


def caveat(document: Mapping[str, Any]) -> str:
    if document.get("control"):
        return "Expected figures rest on a model fitted to past sales. phantom review measures the real gain."
    return f"{CAVEAT} To run one, add --control_share 0.2."


def price_text(price: float) -> str:
    return f"{price:,.2f}" if price >= 1 or round(price, 2) == price else f"{price:.4g}"


def product_label(row: Mapping[str, Any]) -> str:
    return f"{row['product']} {row.get('name') or ''}".strip()


def _share(gain: Mapping[str, Any], is_spelt_out: bool = False) -> str:
    """A change with its 95% interval: as a share, or as an amount where there is nothing to be a share of."""
    if gain["mean"] is None:
        mean, low, high = (money(value, True) for value in (gain["after"] - gain["before"], *gain["change_ci95"]))
    else:
        mean, low, high = (f"{value:+.1%}" for value in (gain["mean"], *gain["ci95"]))
    return f"{mean}, 95% interval {low} to {high}" if is_spelt_out else f"{mean} ({low} to {high})"


def total_line(document: Mapping[str, Any]) -> str:
    prices, total, objective = document["prices"], document["total"], document["objective"]
    rises, cuts = (sum(sign * (row["new_price"] - row["price"]) > 0 for row in prices) for sign in (1, -1))
    share = f" ({total['after'] / total['before'] - 1:+.1%})" if total["before"] > 0 else ""
    gain = document.get("gain", {}) if rises or cuts else {}
    share = f" ({_share(gain[objective], True)})" if objective in gain else share
    return (
        f"{counted(len(prices), 'price')}: {rises:,} up, {cuts:,} down and {len(prices) - rises - cuts:,} kept. "
        f"In total, expected {objective} a {document['period']} goes from {money(total['before'])} to "
        f"{money(total['after'])}{share}."
    )


def at_stake(row: Mapping[str, Any]) -> float:
    """The size of a move, times the takings that it applies to."""
    return abs(row["change"]) * (row["revenue"] or 0.0)


def ledger_line(document: Mapping[str, Any]) -> str:
    if not (ledger := document["ledger"]):
        return "No ledger was kept, so later lists cannot learn from this one. Give --out to keep one."
    return {
        "started": "Started the ledger {}.",
        "added": "Added this list to the ledger {}.",
        "repeated": "The ledger {} already has this list.",
        "read": "Read the ledger {}, and recorded nothing.",
        "none": "Recorded nothing. A real run would start the ledger {}.",
    }[ledger["use"]].format(ledger["path"])


def findings(document: Mapping[str, Any]) -> list[str]:
    """What the list has found and done, beyond its total."""
    prices, response, found = document["prices"], document.get("response", {}), []
    others = [f"{name} by {_share(own)}" for name, own in document["gain"].items() if name != document["objective"]]
    if others and any(row["change"] for row in prices):
        found.append(f"The list changes {' and '.join(others)}.")
    ups, downs = (sum(row.get("test") == way for row in prices) for way in (1, -1))
    if ups or downs:
        found.append(
            f"Tests drawn by lot put {counted(ups, 'price')} above the planned one and {downs:,} below it, for up to "
            f"three {'months' if document['period'] == 'month' else 'weeks'}. The total includes their cost."
        )
    if paced := [row for row in prices if row.get("leftover") is not None]:
        stock, before, after = (sum(row[key] for row in paced) for key in ("stock", "leftover", "new_leftover"))
        found.append(
            f"Of {stock:,.0f} units in stock, {before:,.0f} would be left at the end at today's prices, and "
            f"{after:,.0f} at the new ones. The figures are means until then, less the loss on leftovers."
        )
    if following := response.get("following"):
        low, high = following["ci95"]
        use = "Gains are those that are left once it has."
        if not following["is_counted_on"]:
            use = "The prices and their gains take it that it will not."
        found.append(f"The competitor follows about {following['mean']:.0%} of a move ({low:.0%} to {high:.0%}). {use}")
    if response.get("borrowed", 0) >= 0.1:
        found.append(
            f"About {response['borrowed']:.0%} of what a cut first adds to the units is borrowed from later "
            f"{document['period']}s. Gains are those that are left afterwards."
        )
    return found


def since_lines(document: Mapping[str, Any]) -> list[str]:
    if not (since := document.get("since_last_list")):
        return []
    made = f"The last list, made after {since['after']}, had {counted(since['moves'], 'move')}"
    lines = [
        f"{made}, and {since['charged']:,} of those prices are charged now. This list takes {since['continued']:,} of "
        f"them further, and turns {since['reversed']:,} back."
        if since["moves"]
        else f"{made}."
    ]
    further = {
        "changed_by_the_shop": "Prices that the shop has changed itself since then",
        "added": "Products that are new to the list",
        "dropped": "Products that are no longer on it",
    }
    return lines + [f"{words}: {since[key]:,}." for key, words in further.items() if since[key]]
