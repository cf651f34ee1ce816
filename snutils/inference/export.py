"""Export of a posterior to GetDist."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils.latex import SYMBOLS, split_parameter_name
from .._utils.types import Array
from ..priors import Prior


def to_getdist(draws: Mapping[str, Array], weights: Array, priors: Mapping[str, Prior], label: str) -> Any:
    """Return `draws` with `weights` as GetDist's MCSamples. A space, * or ? in a name becomes an underscore."""
    try:
        from getdist import MCSamples
    except ImportError as error:
        raise ImportError("to_getdist needs GetDist: pip install getdist") from error

    names = [re.sub(r"[\s*?]", "_", name) for name in draws]
    labels = []
    for family, rest in map(split_parameter_name, draws):
        plain = re.sub(r"[^A-Za-z0-9+.-]+", r"\\,", rest)
        labels.append(SYMBOLS.get(family, "") + rf"\,\mathrm{{{plain}}}" * bool(rest))
    kept = weights > 0
    return MCSamples(
        samples=np.column_stack(list(draws.values()))[kept],
        weights=weights[kept] / weights.max(),
        names=names,
        labels=labels,
        ranges={name: (prior.low, prior.high) for name, prior in zip(names, priors.values(), strict=True)},
        label=label,
        sampler="uncorrelated",
    )
