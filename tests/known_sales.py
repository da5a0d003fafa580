"""Sales exports of shops whose demand is known."""

import numpy as np
import polars as pl
from scipy.stats import norm

import phantom_market as pm
from benchmarks.retail import known_shops


def export(seed=0, weeks=104, n_products=4, with_season=0.1, **fields):
    rng = np.random.default_rng(seed)
    shop = known_shops.draw_shop(rng, n_products, **fields)
    prices = known_shops.past_prices(shop, weeks, rng, with_season)
    totals = known_shops.weekly_totals(shop, prices, shop.sell(prices, rng))
    totals.write_csv("sales.csv")
    return shop, prices, totals


def series(rng, store, sku, valuation=50.0, cv=0.25, size=600, n=150, lift=0.0, prices=None, dispersion=0.02):
    price = np.round(valuation * rng.uniform(0.6, 1.3, n), 2) if prices is None else np.resize(prices, n).astype(float)
    deal = (price < 0.75 * valuation) & (rng.random(n) < 0.7)  # Promotions go with low prices, as in a real shop.
    mean = size * norm.cdf((valuation - price) / (cv * valuation)) * np.exp(lift * deal)
    units = rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, n) if dispersion else mean)
    return pl.DataFrame(
        {
            "store": str(store),
            "sku": str(sku),
            "price": price,
            "qty": units,
            "deal": deal.astype(int),
            "cost": 0.4 * valuation,
        }
    )


def fit(frames, **options):
    pl.concat(frames).write_csv("sales.csv")
    return pm.fit_sales("sales.csv", **options)
