"""Lists the features of the observation that the Q-table sorts into bins."""

# Each is (whose, feature, lowest edge, highest edge).
TABLE_FEATURES = (
    ("product", "local_interest", 0.1, 0.7),
    ("shop", "fast_interest", 0.1, 0.7),
    ("product", "margin", 0.4, 0.85),
    ("product", "sold_offset", -0.15, 0.15),
)
