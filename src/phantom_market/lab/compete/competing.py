"""Provides `compete`, which plays policies against each other as the sellers of a marketplace."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.caveats import left_out_note
from phantom_market.common.errors import InputError
from phantom_market.common.options import documented
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import output_file, plain, write_json
from phantom_market.lab.compete.figures import Late, by_market, figures_of, gain_note
from phantom_market.lab.compete.options import COMPETE_OPTIONS, PASSED_BY_COMPETE, CompeteOptions, find_sellers
from phantom_market.lab.evaluation.chosen_markets import Chosen, choose_markets
from phantom_market.lab.evaluation.evaluating import cells_of, plot_file
from phantom_market.lab.evaluation.subjects import Subject, read_options
from phantom_market.market.parts.sellers import SELLER_LISTS, check_seller_lists
from phantom_market.market.runtime.compiling import prepare_jax

_USUAL_EPISODES, _MOST_EPISODES = 256, 200_000
# The marketplaces belong to no seller, so no stored run's options apply to them.
_NOBODY = Subject("The marketplace")
_SCORE_NOTE = (
    "A score is a share of what the seller's best replies to the others' prices would have earned, had nobody answered "
    "them. So a seller can earn more with a lower score."
)


@documented(COMPETE_OPTIONS)
def compete(*policies: Any, **flags: Any) -> dict[str, Any]:
    """Plays 2 to 8 policies against each other, and returns the dict that `phantom compete --json` prints.

    Each policy is one seller, and may be anything that `evaluate` takes. They may also be given as one list. Amounts of
    money are per step.
    """
    options = read_options(CompeteOptions, flags, PASSED_BY_COMPETE)
    out = output_file(options.out, options.overwrite, [".json"]) if options.out else None
    plot = plot_file(options.plot, options.overwrite)
    sellers, cells = find_sellers(policies, options), cells_of(options.vary)
    chosen = [_seated(options, sellers, {**options.world, **cell}) for cell in ({}, *cells)]
    episodes = options.episodes or max(1, _USUAL_EPISODES // len(chosen[0][0]))
    if (total := episodes * len(chosen[0][0])) > _MOST_EPISODES:
        raise InputError(
            f"That makes {total:,} episodes, but the limit is {_MOST_EPISODES:,}. Lower --episodes or --n_markets."
        )
    document = _competition(options, sellers, chosen, cells, episodes)
    if out:
        write_json(out, document)
    document = plain(document)
    if plot:
        from phantom_market.results.competition import competition_figure
        from phantom_market.results.plots import save

        save(competition_figure(document), plot)
    return document


def _seated(options: CompeteOptions, sellers: Sequence[Subject], world: Mapping[str, Any]) -> tuple[Chosen, NDArray]:
    """The marketplaces, and each seller's seat (S,) in them.

    Sellers sit in the order of their names, weights and costs, so that the order in which they were given changes no
    random number. Weights and costs that were given move with their sellers, and drawn ones stay with the seats.
    """
    n = len(sellers)
    chosen = choose_markets(_NOBODY, options.markets, options.n_markets, {**world, "sellers": n})
    if chosen.settings.sellers != n:
        raise InputError("A part of yours has a field named sellers, but a marketplace needs that name. Rename it.")
    columns = dict(chosen.split.columns)
    check_seller_lists(columns, n)
    are_drawn = not chosen.split.names and world.get("population", "marketplace") == "marketplace"
    given = [name for name in SELLER_LISTS if name in columns and (name in world or not are_drawn)]
    order = sorted(range(n), key=lambda one: (sellers[one].name, *(columns[name][0, one] for name in given)))
    for name in given:
        columns[name] = np.concatenate([columns[name][:, order], columns[name][:, n:]], axis=1)
    return dataclasses.replace(chosen, split=chosen.split._replace(columns=columns)), np.argsort(order)


def _competition(
    options: CompeteOptions,
    sellers: Sequence[Subject],
    chosen: Sequence[tuple[Chosen, NDArray]],
    cells: Sequence[Mapping[str, Any]],
    episodes: int,
) -> dict[str, Any]:
    """Plays the episodes. `chosen` has what `_seated` gives for the options as they are, and then for each cell."""
    prepare_jax(options.compile_cache, options.threads)
    from phantom_market.lab.compete.contest import hold_contest
    from phantom_market.lab.evaluation.methods import solved_alike

    names, deviator = [seller.name for seller in sellers], options.deviate and options.deviate - 1
    solved = solved_alike([one for one, _ in chosen])
    found = []
    for (one, seats), markets in zip(chosen, solved, strict=True):
        by_seat, seat = (
            [sellers[index] for index in np.argsort(seats)],
            None if deviator is None else int(seats[deviator]),
        )
        results = hold_contest(by_seat, markets, one.settings, episodes, options, seat)
        figures = figures_of(results, names, seats, deviator, one.settings.episode_length)
        rows = [{"name": markets.name(index), **row} for index, row in enumerate(by_market(results, seats))]
        found.append((figures | {"gain_note": gain_note(figures, len(markets)), "markets": rows}, results.notes))

    (figures, notes), markets, settings = found[0], solved[0], chosen[0][0].settings
    over = f"Intervals are 95%, over {'marketplaces' if len(markets) > 1 else 'episodes'}."
    return {
        "format": FORMAT,
        "kind": "competition",
        "on": f"{len(markets):,} {markets.label}" if len(markets) > 1 else f"the {markets.label}",
        "episodes": episodes,
        "steps": settings.episode_length,
        "late_steps": Late.steps(settings.episode_length),
        "seed": options.seed,
        "note": " ".join(filter(None, [over, _SCORE_NOTE, *notes, left_out_note(markets.left_out)])),
        "left_out": list(markets.left_out),
        **figures,
        **({"vary": [{"set": cell, **row} for cell, (row, _) in zip(cells, found[1:], strict=True)]} if cells else {}),
    }
