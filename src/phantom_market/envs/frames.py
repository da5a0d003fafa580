"""Pictures of a shop, for `render`: each product's price beside the oracle's."""

from __future__ import annotations

from collections.abc import Iterable

import jax
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from phantom_market.core.errors import InputError
from phantom_market.market.dynamics import ShopState
from phantom_market.market.oracle import find_oracle
from phantom_market.shop.settings import Settings

_INCHES = 4.0


def frames(settings: Settings, shops: Iterable[ShopState], height: int = 240, width: int = 320) -> list[NDArray]:
    """uint8 (height, width, 3) for each state. The oracle's prices are those of the market at rest."""
    dpi = width / _INCHES
    # The canvas rounds its size down.
    figure = Figure(((width + 0.5) / dpi, (height + 0.5) / dpi), dpi)
    canvas, ax, pictures = FigureCanvasAgg(figure), figure.add_axes((0.17, 0.16, 0.8, 0.72)), []
    for shop in jax.device_get(list(shops)):
        if shop.prices.ndim != 1:
            raise InputError(
                f"A state has prices of shape {shop.prices.shape}, but a frame shows one shop. Take one from the "
                "batch, as jax.tree.map(lambda x: x[0], state.pipeline_state) does."
            )
        market, products = shop.market, np.arange(1, len(shop.prices) + 1)
        size = float(np.clip(60 / len(products), 2, 8))
        ax.clear()
        ax.vlines(products, market.price_low, market.price_high, color="0.88", linewidth=size)
        best = find_oracle(settings, market).prices
        ax.plot(products, best, "_", color="#d55e00", markersize=2.2 * size, markeredgewidth=2, label="oracle")
        ax.plot(products, shop.prices, "o", color="#003f7f", markersize=0.8 * size, label="price")
        ax.set(xlabel="product", ylabel="price, within its bounds", xlim=(0.4, len(products) + 0.6))
        ax.set_title(f"step {shop.clock}", loc="left", fontsize=10)
        ax.legend(loc="lower right", bbox_to_anchor=(1.03, 0.97), ncols=2, frameon=False, handletextpad=0.3)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.spines[["top", "right"]].set_visible(False)
        canvas.draw()
        pictures.append(np.asarray(canvas.buffer_rgba())[..., :3].copy())
    return pictures
