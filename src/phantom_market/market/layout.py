"""The layout of an observation: `PRODUCT_FEATURES` for each product in turn, then `SHOP_FEATURES`.

Stored policies and datasets name the version that they were made for. A change of order or
meaning needs a new version, with the old one kept working. docs/market.md explains each feature.
"""

OBSERVATION_VERSION = 1

WINDOWS = ("fast", "slow", "local")
PRODUCT_FEATURES = (
    "position",
    "width",
    "margin",
    *(f"{window}_{signal}" for signal in ("interest", "sales", "offset") for window in WINDOWS),
    "local_evidence",
    "sold_offset",
    "sold_evidence",
)
SHOP_FEATURES = (
    "elapsed",
    "position",
    *(f"{window}_{signal}" for signal in ("interest", "sales", "offset", "agents") for window in WINDOWS),
    "sold_offset",
    "sold_evidence",
)

# What the Q-table reads: (whose, feature, lowest edge, highest edge).
TABLE_FEATURES = (
    ("product", "local_interest", 0.1, 0.7),
    ("shop", "fast_interest", 0.1, 0.7),
    ("product", "margin", 0.4, 0.85),
    ("product", "sold_offset", -0.15, 0.15),
)


def observation_size(n_products: int) -> int:
    return n_products * len(PRODUCT_FEATURES) + len(SHOP_FEATURES)


def products_in(size: int) -> int | None:
    """The number of products in an observation of this size, or None if none has it."""
    n_products, spare = divmod(size - len(SHOP_FEATURES), len(PRODUCT_FEATURES))
    return n_products if n_products > 0 and not spare else None
