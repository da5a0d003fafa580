"""Draws the pictures of a shop that `render` returns.

Each shows every product's price beside the oracle's, and any figures from the market's parts, such as stock.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.market.dynamics import ShopState
from phantom_market.market.effects import shown_in_plots
from phantom_market.market.oracle import find_oracle
from phantom_market.shop.settings import Settings

_INCHES = 4.0
_MARKS = ("#007a5a", "x"), ("#8a4f9e", "+"), ("#555555", "1"), ("#b8860b", "2")


def frames(settings: Settings, shops: Iterable[ShopState], height: int = 240, width: int = 320) -> list[NDArray]:
    """uint8 (height, width, 3) for each state. The oracle's prices are those of the market at rest."""
    shops = jax.device_get(list(shops))
    if wrong := [shop.prices.shape for shop in shops if shop.prices.ndim != 1]:
        raise InputError(
            f"A state has prices of shape {wrong[0]}, but a frame shows one shop. Take one from the "
            "batch, as jax.tree.map(lambda x: x[0], state.pipeline_state) does."
        )
    shown = [_figures_of_parts(shop) for shop in shops]
    # One scale for the whole film, so that a bar is seen to shrink.
    amounts = dict.fromkeys(label for figures in shown for label in figures if not label.endswith("price"))
    tops = {label: max(np.nanmax(figures.get(label, 0.0)) for figures in shown) for label in amounts}
    dpi = width / (_INCHES + bool(tops))
    # The canvas rounds its size down.
    figure = Figure(((width + 0.5) / dpi, (height + 0.5) / dpi), dpi)
    canvas, pictures, row = FigureCanvasAgg(figure), [], 0.36 / max(2, len(tops))
    axes = figure.subplots(1 + len(tops), sharex=True, squeeze=False, height_ratios=[0.5, *[row] * len(tops)])[:, 0]
    figure.subplots_adjust(left=0.17, bottom=0.16, right=0.97, top=0.86, hspace=0.2)
    for shop, figures in zip(shops, shown, strict=True):
        products = np.arange(1, len(shop.prices) + 1)
        for ax in axes:
            ax.clear()
            ax.spines[["top", "right"]].set_visible(False)
        _draw_prices(axes[0], settings, shop, {label: figures[label] for label in figures if label not in tops})
        for ax, (label, top) in zip(axes[1:], tops.items(), strict=True):
            ax.bar(products, figures.get(label, 0.0), 0.5, color="#555555")
            ax.set_ylabel(label.replace(" ", "\n"), fontsize=9, parse_math=False)
            ax.set_ylim(0, top or 1)
            ax.yaxis.set_major_formatter(EngFormatter(sep="") if top >= 1000 else "{x:g}")
        axes[-1].set(xlabel="product", xlim=(0.4, len(products) + 0.6))
        axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        canvas.draw()
        pictures.append(np.asarray(canvas.buffer_rgba())[..., :3].copy())
    return pictures


def _figures_of_parts(shop: ShopState) -> dict[str, NDArray]:
    figures = jax.device_get(shown_in_plots(shop.market, shop.part_states))
    return {label: values for label, values in figures.items() if not np.isnan(values).all()}


def _draw_prices(ax: Axes, settings: Settings, shop: ShopState, others: Mapping[str, NDArray]) -> None:
    market, products = shop.market, np.arange(1, len(shop.prices) + 1)
    size = float(np.clip(60 / len(products), 2, 8))
    ax.vlines(products, market.price_low, market.price_high, color="0.88", linewidth=size)
    best = find_oracle(settings, market).prices
    ax.plot(products, best, "_", color="#d55e00", markersize=2.2 * size, markeredgewidth=2, label="oracle")
    ax.plot(products, shop.prices, "o", color="#003f7f", markersize=0.8 * size, label="price")
    for (label, prices), (colour, marker) in zip(others.items(), _MARKS, strict=False):
        name = label.removesuffix(" price").removesuffix("'s").replace("$", r"\$")
        ax.plot(products + 0.2, prices, marker, color=colour, markersize=size, label=name)
    ax.set_ylabel("price")
    ax.set_title(f"step {shop.clock}", loc="left", fontsize=10)
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1.03, 0.97),
        ncols=2,
        frameon=False,
        handletextpad=0.3,
        borderpad=0,
        labelspacing=0.1,
        fontsize=9,
    )
