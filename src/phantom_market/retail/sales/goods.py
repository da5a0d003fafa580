"""Finds the order lines that are not goods, such as postage, gift cards, fees, tips and adjustments."""

from __future__ import annotations

import re
from collections.abc import Sequence

from phantom_market.common.console import some_of
from phantom_market.common.errors import InputError, suggest
from phantom_market.retail.sales.options import ReadingOptions

_AMOUNT = r"([a-z]{0,3} ?\d[\d ]*[a-z]{0,3})?"
# Each must match a whole name, since a shipping box, a tip jar and a gift card holder are goods.
_NOT_GOODS = re.compile(
    "|".join(
        (
            r"((standard|express|economy|next day|free|local|international|flat rate|dotcom|extra|uk|us|eu) )*"
            r"(postage|shipping|delivery|carriage|freight|p p|s h|porto|versand(kosten)?)"
            r"( (and )?(packing|packaging|handling))?( (fee|charge|cost|upgrade|protection|insurance)s?)?",
            r"(?!.* (free|with|incl?|including) )(.+ )?(shipping|postage)|(.+ )?commission",
            rf"(?!.* (with|and|plus) )(.+ )?e? ?(gift ?(card|voucher|certificate)|(geschenk)?gutschein)s? ?{_AMOUNT}",
            r"(.+ )?(fees?|surcharges?|gratuity|donations?)",
            r"(bank|service|card|handling) charges?|(bottle |can )?deposit|pfand|tips?|custom amount|store credit",
            r"discount|coupon|rounding|manual|(manual |price )?adjustment|adjust bad debt|(sales )?tax|vat",
        )
    )
)
# As in "Shipping (Standard)" or "Postage - 2nd class".
_CARRIER = re.compile(r"(?i)(shipping|postage|delivery)( - |:| ?\()")


def other_lines(
    products: Sequence[str], titles: Sequence[str | None], options: ReadingOptions, notes: list[str]
) -> list[int]:
    """The indices of the products that are not goods, by their names or titles, or by the flags."""
    kept = _indices("goods", options.goods, products, titles)
    dropped = _indices("not_goods", options.not_goods, products, titles)
    found = {
        index
        for index, (name, title) in enumerate(zip(products, titles, strict=True))
        if _NOT_GOODS.fullmatch(" ".join(re.findall(r"[^\W_]+", (title or name).casefold())))
        or _CARRIER.match(title or name)
    }
    # If every product matches, as a courier's would, then these are the shop's goods.
    found = (found - kept if len(found) < len(products) else set()) | dropped
    if named := [f"{products[i]} ({titles[i]})" if titles[i] else products[i] for i in sorted(found)]:
        notes.append(
            f"Left out as not goods: {some_of(named)}. --goods keeps a product, and --not_goods leaves one out."
        )
    return sorted(found)


def _indices(flag: str, names: Sequence[str], products: Sequence[str], titles: Sequence[str | None]) -> set[int]:
    found: set[int] = set()
    for name in names:
        own = {
            i for spelt in (products, titles) for i, one in enumerate(spelt) if str(one).casefold() == name.casefold()
        }
        if not own:
            hint = suggest(name, products)
            hint = hint if len(hint) < 300 else f"Write it as the sales do, such as {products[0]!r}."
            raise InputError(f"--{flag} names {name!r}, but there is no such product. {hint}")
        found |= own
    return found
