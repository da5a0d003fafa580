"""Groups runs by their settings, and names each group by what sets it apart from the others."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from phantom_market.common.records import BOOKKEEPING, KERNELS

Run = Mapping[str, Any]
Settings = Mapping[str, Any]
_MOST_IN_LABEL = 4
# Other options take their defaults from these, so a difference that comes with one of them says nothing more.
_LEADING = ("algo", "population", "network", "mode")


def settings_of(run: Run) -> dict[str, Any]:
    """Everything but the seed and the population's size. Only runs that agree on all of it are pooled."""
    apart = (*BOOKKEEPING, "seed", "n_markets", "devices", *KERNELS)
    settings = {name: value for name, value in run["config"].items() if name not in apart}
    changed = [
        change for resume in run.get("resumes", []) for change in resume["changed"].items() if change[0] not in apart
    ]
    return settings | {
        **{f"{name} (contents)": value for name, value in run.get("fingerprints", {}).items()},
        "observation version": run.get("versions", {}).get("observation"),
        "changed on resume": changed or None,
    }


def grouped(runs: Iterable[Run], key: Callable[[Run], Settings]) -> dict[str, list[Run]]:
    """Runs of equal `key`, the largest group on a population first. A lone group's label is empty."""
    groups: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[_as_text({name: value for name, value in key(run).items() if value is not None})].append(run)
    ordered = sorted(groups.values(), key=lambda group: (group[0]["config"]["mode"] != "scaling", -len(group)))
    return dict(zip(labels([key(group[0]) for group in ordered]), ordered, strict=True))


def labels(all_settings: Sequence[Settings]) -> list[str]:
    """A different label for each, such as `learning_rate=0.003`."""
    leading = _differing(all_settings, _LEADING)
    found = []
    for settings in all_settings:
        alike = [other for other in all_settings if all(other.get(name) == settings.get(name) for name in leading)]
        names = [*leading, *_differing(alike, dict.fromkeys(name for other in alike for name in other))]
        words = [_setting_words(name, settings.get(name)) for name in names[:_MOST_IN_LABEL]]
        found.append(", ".join([*words, "..."] if len(names) > len(words) else words))
    return [label if found.count(label) == 1 else f"{label} ({index + 1})" for index, label in enumerate(found)]


def described(settings: Settings) -> str:
    return ", ".join(_setting_words(name, value) for name, value in settings.items())


def _differing(all_settings: Sequence[Settings], names: Iterable[str]) -> list[str]:
    return [name for name in names if len({_as_text(settings.get(name)) for settings in all_settings}) > 1]


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _setting_words(name: str, value: Any) -> str:
    if value is None:
        return f"default {name}"
    if name == "algo":
        return str(value)
    if isinstance(value, Mapping):
        return f"other {name}"
    return f"{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"
