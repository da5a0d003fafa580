"""Decides which of the packaged policies the name `pretrained` stands for.

It is used by commands whose result, such as a run or a dataset, inherits the policy's observation version.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from phantom_market.common.console import warn
from phantom_market.lab.options.world import parts_called_for
from phantom_market.market.declarations import default_observation
from phantom_market.shop.policy_files import is_shipped

# A study asks in every cell.
_warn_once = functools.cache(warn)


def suited_to_markets(name: Any, options: Mapping[str, Any]) -> Any:
    """`pretrained:wide` for `pretrained`, unless the checked `options` call for version 3; any other `name` as it is.

    Programs that use a wide run or its dataset expect observations of version 2.
    """
    if not (isinstance(name, str) and name == "pretrained" and is_shipped(name)):
        return name
    if (options.get("observation_version") or default_observation(parts_called_for(options))) >= 3:
        return name
    _warn_once(
        "These markets use an observation version below 3, so pretrained stands for pretrained:wide. Add "
        "--observation_version 3 to use the newest pretrained policy."
    )
    return "pretrained:wide"
