"""What `recommend` prints: the total, what needs a decision and the main moves on one screen, or else everything."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phantom_market.common import console
from phantom_market.common.console import money
from phantom_market.retail.pages import price_words, review_words
from phantom_market.retail.pages.price_words import price_text, product_label

# A terminal's usual size, less a row for the next prompt.
_ROWS, _COLUMNS = 23, 80
_FEWEST_MOVES, _MOST_MOVES, _MOVES_IN_DETAIL = 3, 10, 30
_NAME_WIDTH = 28


def describe(document: Mapping[str, Any], details: bool = False) -> str:
    """A warning goes even before the total, which would mislead without it."""
    head = [*filter(None, [document["warning"]]), price_words.total_line(document)]
    decisions = [*review_words.trial_decisions(document), *document["attention"]]
    foot = [price_words.ledger_line(document)]
    if document["files"]:
        foot.append(f"Wrote {' and '.join(document['files'])}")
    moved = [row for row in document["prices"] if row["new_price"] != row["price"]]
    moved.sort(key=price_words.at_stake, reverse=True)
    if details:
        table = _table(document, moved[:_MOVES_IN_DETAIL], in_full=True)
        rest = _details(document, said=[*head, *decisions])
        return _joined(head, decisions, table, rest, document["understood"], foot)

    columns = next(line for line in document["understood"] if line.startswith("Columns:"))
    foot = [columns, *foot, "Add --details for all the notes and doubts, or --report for a page."]
    # Three blank rows part the blocks, and the table has a header.
    room = _ROWS - _height([*head, *foot]) - 4
    shown = _fitting(decisions, room - min(len(moved), _FEWEST_MOVES))
    n_moves = min(max(room - _height(shown), _FEWEST_MOVES), _MOST_MOVES)
    return _joined(head, shown, _table(document, moved[:n_moves], in_full=False), foot)


def _height(lines: Iterable[str]) -> int:
    return sum(math.ceil(len(line) / _COLUMNS) for line in lines)


def _fitting(decisions: list[str], room: int) -> list[str]:
    """The first always, and as many more as there is room for."""
    if _height(decisions) <= room:
        return decisions
    n = max([1, *(n for n in range(len(decisions)) if _height(decisions[:n]) < room)])
    left = len(decisions) - n
    return (
        [*decisions[:n], f"There {'is' if left == 1 else 'are'} {left} more to check: add --details."]
        if left
        else decisions
    )


def _table(document: Mapping[str, Any], moved: Sequence[Mapping[str, Any]], in_full: bool) -> list[str]:
    objective, has_markets = document["objective"], len({row["market"] for row in document["prices"]}) > 1
    rows = []
    for row in moved:
        name = f"{row['market']} / {product_label(row)}" if has_markets else product_label(row)
        gain = "" if row[objective] is None else money(row[f"new_{objective}"] - row[objective], signed=True)
        figures = [price_text(row["price"]), price_text(row["new_price"]), f"{row['change']:+.1%}", gain]
        if in_full:
            rows.append([name, *figures, row["evidence"], row["reason"]])
        else:
            rows.append([name[:_NAME_WIDTH], *figures, _basis(row)])
    words = ["evidence", "reason"] if in_full else ["evidence"]
    header = ["most at stake", "price", "new price", "change", objective, *words]
    return [console.table(header, rows, words=len(words))] if rows else []


def _basis(row: Mapping[str, Any]) -> str:
    if row["test"]:
        return "a test"
    return "a rule" if row["reason"].endswith("a rule") else row["evidence"]


def _details(document: Mapping[str, Any], said: list[str]) -> list[str]:
    lines = [
        *price_words.findings(document),
        *price_words.since_lines(document),
        *review_words.control_lines(document),
        *document["doubts"],
        price_words.caveat(document),
    ]
    return [line for line in lines if not any(line in other for other in said)]


def _joined(*blocks: list[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)
