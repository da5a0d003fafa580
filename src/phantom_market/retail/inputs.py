"""Reads what `fit sales`, `backtest` and `recommend` all start from."""

from __future__ import annotations

from phantom_market.common.writes import StrPath
from phantom_market.retail.options import FittingOptions
from phantom_market.retail.sales.events import with_events
from phantom_market.retail.sales.reading import read_sales
from phantom_market.retail.sales.table import Sales


def sales_to_fit(path: StrPath, options: FittingOptions, needs_dates: bool = False) -> Sales:
    sales = read_sales(path, options, needs_dates or bool(options.events))
    return with_events(sales, options.events, options.date_order) if options.events else sales
