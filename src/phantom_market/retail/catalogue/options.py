"""The options that say what a catalogue is, and how to read it."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.options import assignments, option
from phantom_market.common.rules import text
from phantom_market.retail.catalogue.names import CATALOGUE_NAMES
from phantom_market.retail.sales.options import KNOWN_GROUP, NONE, ReadingOptions


def _date_or_text(name: str, raw: Any) -> str:
    return text(name, str(raw) if isinstance(raw, datetime.date) else raw)


def _columns_by_role(name: str, raw: Any) -> dict[str, str]:
    found = {role.lower(): text(name, column) for role, column in assignments(name, raw).items()}
    if unknown := [role for role in found if role not in CATALOGUE_NAMES]:
        raise InputError(
            f"{name} names the role {unknown[0]!r}, but there is no such role. Write it like price=Preis, with any of "
            f"these: {', '.join(CATALOGUE_NAMES)}."
        )
    return found


@dataclasses.dataclass(frozen=True)
class CatalogueOptions(ReadingOptions):
    """A catalogue is read with the sales' flags for numbers, dates and columns, and with these."""

    catalogue: str | None = option(
        text, "a table of the products on sale, with today's prices, costs and stock", None, KNOWN_GROUP
    )
    catalogue_columns: Mapping[str, str] | None = option(
        _columns_by_role,
        f"the catalogue's columns that were not found, as in price=Preis,cost=EK; stock={NONE} ignores one that was",
        None,
        KNOWN_GROUP,
    )
    ends: str | None = option(
        _date_or_text, "the last day on which the stock can be sold, or a column of the catalogue", None, KNOWN_GROUP
    )
    variants: str | None = option(
        text, "a column of the catalogue; rows with the same value in it get the same price", None, KNOWN_GROUP
    )

    def names(self, role: str) -> bool:
        """Whether the user has named the catalogue's column for a role, and so vouches for it."""
        return role in (self.catalogue_columns or {})
