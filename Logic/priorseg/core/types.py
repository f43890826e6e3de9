"""Short names for annotations."""

from os import PathLike
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type FilePath = str | PathLike[str]


type Box = tuple[slice, ...]
"""A part of an array, one slice for each axis."""


type Colour = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""
