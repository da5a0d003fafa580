"""Reads the behaviour files that `phantom fit behaviour` writes.

Such a file holds the session kernels: the probabilities of going from each event of a visit to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.reading import read_json
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR, Behaviour


def load_behaviour(source: Any = None) -> Behaviour:
    """A `Behaviour` from itself, its dict or the path of its file; the default one from None."""
    if source is None or isinstance(source, Behaviour):
        return source or DEFAULT_BEHAVIOUR
    if isinstance(source, Mapping):
        return Behaviour.from_dict(source)
    data = read_json(source, "behaviour file")
    try:
        return Behaviour.from_dict(data if isinstance(data, dict) else {})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
