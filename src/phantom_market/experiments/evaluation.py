"""`evaluate`: how well a policy prices, overall and market by market."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING, Any

from phantom_market import console
from phantom_market.errors import InputError, suggest
from phantom_market.experiments.subjects import Subject, choose_markets, find_subject, own_settings
from phantom_market.files.io import FORMAT, output_file, plain, write_json
from phantom_market.market.fields import MAX_MARKETS
from phantom_market.market.settings import Settings
from phantom_market.options.config import ACTING_OPTIONS, FIELD_OPTIONS, SETTING_OPTIONS, WORLD_OPTIONS, Config
from phantom_market.options.resolve import applies_to
from phantom_market.options.spec import Option, assignments, flag, split_options
from phantom_market.populations import TEST_MARKETS
from phantom_market.results.stats import ONE_SEED_NOTE, paired_difference, summarise, with_interval
from phantom_market.splits import Split, repeats_for
from phantom_market.values import SEED, ListOf, count, switch, text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from phantom_market.market_sets import MarketSet

_VARIABLE = {**FIELD_OPTIONS, **SETTING_OPTIONS, "n_products": WORLD_OPTIONS["n_products"]}
_MOST_CELLS, _MOST_EPISODES = 1000, 20_000_000
_FIGURES = ("objective", "revenue", "profit", "units", "coi_leakage", "agent_prob", "alpha_adv", "volatility", "ep_len")


def vary_rule(name: str, raw: Any) -> dict[str, tuple[Any, ...]]:
    """`alpha=0,0.4,0.8`, or several of those, or a table of lists."""
    varied = {}
    for field, values in assignments(name, raw).items():
        if field not in _VARIABLE:
            raise InputError(f"{name} names {field!r}, which is no field or setting. {suggest(field, _VARIABLE)}")
        varied[field] = ListOf(_VARIABLE[field].rule, distinct=True)(f"{field} in {name}", values)
    if (cells := math.prod(map(len, varied.values()))) > _MOST_CELLS:
        raise InputError(f"{name} makes {cells:,} combinations, but the limit is {_MOST_CELLS:,}. Give fewer values.")
    return varied


OWN_OPTIONS = {
    "markets": Option(text, "heldout, validation, train, a named market, or a markets file", "heldout"),
    "n_markets": Option(count(1, MAX_MARKETS), "use this many of those markets (a split has 512 unless given)"),
    "episodes": Option(count(1, 100_000), "episodes in each market (default: 4, and more where markets are few)"),
    "seed": Option(SEED, "seed of the episodes' random numbers", 0),
    "vary": Option(vary_rule, "also evaluate at these values, as alpha=0,0.4,0.8; give it twice for a grid"),
    "against": Option(lambda _, policy: policy, "a second policy, for the paired difference"),
    "trace": Option(count(0), "record one episode's prices in the market with this index, from 0"),
    "out": Option(text, "also write the result to this JSON file"),
    "overwrite": Option(switch, "replace that file if it exists", False),
}
EVALUATE_OPTIONS = OWN_OPTIONS | ACTING_OPTIONS | WORLD_OPTIONS


def evaluate(policy: Any, **options: Any) -> dict[str, Any]:
    """Scores `policy`: a `.pkl`, `baseline:<name>`, a `Policy`, or a JAX function of one observation.

    `options` are the flags of `phantom evaluate`, and the result is what its `--json` prints.
    Money is per step. Every policy meets the same random numbers.
    """
    own, world = split_options(options, OWN_OPTIONS, ACTING_OPTIONS | WORLD_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"])
    subject = find_subject(policy)
    rival = None if own["against"] is None else find_subject(own["against"])
    acting = {name: world.pop(name) for name in ACTING_OPTIONS if name in world}
    if ignored := [name for name in acting if not applies_to(subject.options.get("algo", "ppo"), name)]:
        raise InputError(f"{flag(ignored[0])} is {acting[ignored[0]]}, but only an FMQ policy uses it. Leave it out.")

    varied = own["vary"] or {}
    cells = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())] if varied else []
    chosen = [choose_markets(subject, own["markets"], own["n_markets"], world | cell) for cell in [{}, *cells]]
    n_markets = len(chosen[0][0].columns["alpha"])
    # The first markets of a split get the episodes that they would get in the whole.
    episodes = own["episodes"] or _usual_episodes(subject, TEST_MARKETS if own["n_markets"] else n_markets)
    if n_markets * episodes > _MOST_EPISODES:
        raise InputError(
            f"That is {n_markets * episodes:,} episodes, but the limit is {_MOST_EPISODES:,}. Lower --episodes."
        )
    if (own["trace"] or 0) >= n_markets:
        raise InputError(f"--trace is {own['trace']}, but the markets are numbered 0 to {n_markets - 1}. Pick one.")

    trial = _Trial(subject.load(**acting), rival, episodes, own["seed"])
    markets, results, summary = trial.run(*chosen[0])
    document = {
        "format": FORMAT,
        "kind": "evaluation",
        "policy": subject.name,
        "on": f"{n_markets:,} {markets.label}" if n_markets > 1 else f"the {markets.label}",
        "episodes": episodes,
        "seed": own["seed"],
        "note": ONE_SEED_NOTE if n_markets > 1 else "With one market, the interval is over its episodes.",
        **summary,
    }
    if cells:
        document["vary"] = [
            {"set": cell, **trial.run(*found)[2]} for cell, found in zip(cells, chosen[1:], strict=True)
        ]
    if own["trace"] is not None:
        document["trace"] = trial.trace(markets, chosen[0][1], own["trace"])
    means = {name: values.mean(axis=1).tolist() for name, values in results.items()}
    document["markets"] = [
        {"name": markets.name(i), "oracle": oracle, **{name: values[i] for name, values in means.items()}}
        for i, oracle in enumerate(markets.oracle.objective.tolist())
    ]
    if out:
        write_json(out, document)
    return plain(document)


def score_markets(
    policy: Any, markets: str, episodes: int | None = None, seed: int = 0, **world: Any
) -> dict[str, NDArray]:
    """The figures behind `evaluate`, each (markets, episodes), for studies that pair and pool them."""
    subject = find_subject(policy)
    split, settings = choose_markets(subject, markets, None, world)
    episodes = episodes or _usual_episodes(subject, len(split.columns["alpha"]))
    return _Trial(subject.load(), None, episodes, seed).play(split, settings)[1]


def _usual_episodes(subject: Subject, n_markets: int) -> int:
    """As many as a run's own final score has, so that the two agree."""
    return int(subject.options.get("eval_episodes", Config.eval_episodes)) * repeats_for(n_markets)


@dataclasses.dataclass(frozen=True)
class _Trial:
    policy: Any
    rival: Subject | None
    episodes: int
    seed: int

    def play(self, split: Split, settings: Settings) -> tuple[MarketSet, dict[str, NDArray]]:
        from phantom_market.market.params import Market
        from phantom_market.market_sets import solve
        from phantom_market.rollouts import play

        markets = solve(settings, Market(**split.columns), split.label, split.names)
        return markets, play(own_settings(self.policy, settings), self.policy, markets, self.episodes, self.seed)

    def run(self, split: Split, settings: Settings) -> tuple[MarketSet, dict[str, NDArray], dict[str, Any]]:
        markets, results = self.play(split, settings)
        scores = _units(results["score"])
        summary = {"score": summarise(scores), **{name: results[name].mean() for name in _FIGURES}}
        if split.history is not None:
            from phantom_market.rollouts import steady_scores

            summary["historical"] = summarise(steady_scores(settings, markets, split.history))
        if self.rival:
            theirs = _units(dataclasses.replace(self, policy=self.rival.load()).play(split, settings)[1]["score"])
            difference = paired_difference(scores, theirs)
            summary["against"] = {"policy": self.rival.name, "score": summarise(theirs), "difference": difference}
        return markets, results, summary

    def trace(self, markets: MarketSet, settings: Settings, index: int) -> dict[str, Any]:
        from phantom_market.rollouts import trace

        prices = trace(own_settings(self.policy, settings), self.policy, markets, index, self.seed)
        return {"market": markets.name(index), "oracle_prices": markets.oracle.prices[index], "prices": prices}


def _units(scores: NDArray) -> NDArray:
    """What an interval resamples: markets, or the episodes of a lone market."""
    return scores.mean(axis=1) if len(scores) > 1 else scores[0]


def describe(document: dict[str, Any], most_markets: int = 20) -> str:
    """An evaluation as text."""
    header = ["score", "revenue", "profit", "leakage"]

    def figures(row: dict[str, Any]) -> list[str]:
        score = with_interval(row["score"]) if isinstance(row["score"], dict) else f"{row['score']:.3f}"
        money = (f"{row[name]:,.2f}" if abs(row[name]) >= 1 else f"{row[name]:.3g}" for name in ("revenue", "profit"))
        return [score, *money, f"{row['coi_leakage']:.3f}"]

    score, markets = document["score"], document["markets"]
    parts = [
        f"{document['policy']} on {document['on']}, {console.counted(document['episodes'], 'episode')} each. "
        "Money is per step.",
        console.table(
            ["", *header, "IQM", "p10"], [["all", *figures(document), f"{score['iqm']:.3f}", f"{score['p10']:.3f}"]]
        ),
    ]
    if rival := document.get("against"):
        parts.append(
            f"{rival['policy']} scores {with_interval(rival['score'])}. "
            f"The paired difference is {with_interval(rival['difference'], signed=True)}."
        )
    if "historical" in document:
        parts.append(
            f"Within the fitted model, the shop's historical prices score {with_interval(document['historical'])}."
        )
    if "vary" in document:
        rows = [[" ".join(f"{k}={v}" for k, v in cell["set"].items()), *figures(cell)] for cell in document["vary"]]
        if rival:
            for row, cell in zip(rows, document["vary"], strict=True):
                row.append(with_interval(cell["against"]["difference"], signed=True))
        parts.append(console.table(["with", *header, *["difference"] * bool(rival)], rows))
    if len(markets) > 1:
        is_cut = len(markets) > most_markets
        shown = sorted(markets, key=lambda market: market["score"])[:5] if is_cut else markets
        rows = [[" ".join(market["name"].split()), *figures(market)] for market in shown]
        parts.append(console.table(["worst markets" if is_cut else "market", *header], rows))
    listing = " --per_market lists every market." if len(markets) > most_markets else ""
    return "\n\n".join([*parts, f"Intervals are 95%. {document['note']}{listing}"])
