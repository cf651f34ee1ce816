"""Type aliases."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

#: Parameter values by name: numbers, or arrays of one length.
type Values = Mapping[str, Any]
