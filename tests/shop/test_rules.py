"""The business rules, against a search through every price in cents."""

import numpy as np

from phantom_market.shop.pricing.limits import obey
from phantom_market.shop.pricing.rule_book import rule_book


def random_rules(rng, today):
    def some(table):
        return {name: value for name, value in table.items() if rng.random() < 0.3}

    general = some({"min_change": 0.03, "min_margin": 0.3, "endings": [0.49, 0.99], "chain": True, "below_cost": True})
    products = {
        name: some(
            {"floor": price * rng.uniform(0.8, 1.05), "ceiling": price * rng.uniform(1.05, 1.2), "endings": [0.0, 0.95]}
        )
        | ({"fixed": round(price * rng.uniform(0.9, 1.1), 2)} if rng.random() < 0.1 else {})
        | (
            {"below": "abc"[j + 1], "ratio": price / today[j + 1] * rng.uniform(0.85, 1.1)}
            if j < 2 and rng.random() < 0.4
            else {}
        )
        for j, (name, price) in enumerate(zip("abc", today, strict=True))
    }
    return general | {"max_change": rng.uniform(0.04, 0.3), "products": products}


def allowed_alone(rules, price, today, cost, may_give=False):
    """With `may_give`, a price that is too low today need only not fall."""
    least = max(
        0 if rules["below_cost"] else cost, cost / (1 - rules.get("min_margin", -np.inf)), rules.get("floor", 0)
    )
    if may_give and "fixed" not in rules and least <= rules.get("ceiling", np.inf):
        least, rules = min(least, today), rules | {"ceiling": max(rules.get("ceiling", np.inf), today)}
    return (
        (rules["min_change"] - 1e-9 <= abs(price / today - 1) <= rules["max_change"] + 1e-9 or price == today)
        and least - 1e-9 <= price <= rules.get("ceiling", np.inf)
        and price == rules.get("fixed", price)
        and round(price % 1, 6) in rules.get("endings", [round(price % 1, 2)])
    )


def has_a_ladder(options, rules):
    above = 99
    for own, prices in zip(rules[::-1], options[::-1], strict=True):
        above = max((price for price in prices if price <= own.get("ratio", 99) * above), default=0)
    return above > 0


def test_no_price_breaks_a_rule_and_no_conflict_is_made_up():
    conflicts, mended, names = 0, 0, set()
    for seed in range(400):
        rng = np.random.default_rng(seed)
        today = np.round(rng.uniform(2, 6, 3) * rng.uniform(0.93, 1.07, (2, 3)), 2)
        cost, table = np.round(today * rng.uniform(0.4, 1.03, 3), 2), random_rules(rng, today[0])
        limits = rule_book(table).limits(list("abc"), None, np.tile([0, 1, 2], 2), np.repeat([0, 1], 3))
        wanted = today.ravel() * rng.uniform(0.75, 1.3, 6)
        new, rule, *_ = obey(limits, wanted, today.ravel(), cost.ravel(), (today.ravel() / 2, today.ravel() * 2), 0.01)
        new, is_kept = new.reshape(2, 3), np.array([name.startswith("conflict") for name in rule]).reshape(2, 3)
        each = [{"min_change": 0, "below_cost": False} | table | table["products"][name] for name in "abc"]
        assert (new == today)[is_kept].all()
        for m, j in zip(*np.nonzero(~is_kept), strict=True):
            assert allowed_alone(each[j], new[m, j], today[m, j], cost[m, j], may_give=True), (seed, m, j)
            assert not table.get("chain") or new[0, j] == new[1, j], seed
        for m, j in np.ndindex(2, 2):
            assert is_kept[m, j : j + 2].all() or new[m, j] <= each[j].get("ratio", 99) * new[m, j + 1] + 1e-9, seed
        is_mending = [not allowed_alone(each[j], new[m, j], today[m, j], cost[m, j]) for m, j in np.ndindex(2, 3)]
        mended += np.any(is_mending & ~is_kept.ravel())
        if is_kept.any() or any(is_mending):  # Then no list of prices in cents obeys every rule.
            options = [
                [
                    {c / 100 for c in range(100, 900) if allowed_alone(each[j], c / 100, today[m, j], cost[m, j])}
                    for j in range(3)
                ]
                for m in range(2)
            ]
            options = [[a & b for a, b in zip(*options, strict=True)]] if table.get("chain") else options
            assert not all(has_a_ladder(own, each) for own in options), seed
        conflicts, names = conflicts + is_kept.any(), names | set(rule)
    assert 50 < conflicts < 300 and mended > 50
    assert names > {
        "",
        "max_change",
        "min_change",
        "min_margin",
        "cost",
        "endings",
        "floor",
        "ceiling",
        "fixed",
        "below",
        "chain",
    }
