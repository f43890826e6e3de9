"""Which resolutions a registration visits, and how it is regularised at each."""

import math

from priorseg.core.grid import Grid
from priorseg.core.types import Array
from priorseg.morphon.bending import Bending
from priorseg.morphon.iteration import Stage
from priorseg.morphon.regularisers import Affine
from priorseg.morphon.rigid import Rigid

MOST_ELEMENTS = 4_000_000
_COARSEST_ACROSS = {2: 28, 3: 14}  # elements
_BENDING = 0.22


def working_spacing(grid: Grid) -> float:
    """The finest element, in mm: a voxel's mean size, or more where the image would exceed MOST_ELEMENTS."""
    return float(max(grid.voxel_volume, grid.extent.prod() / MOST_ELEMENTS) ** (1 / grid.ndim))


def spacings(grid: Grid, finest: float) -> list[float]:
    """The pyramid's element sizes, coarse to fine."""
    coarsest = max(grid.extent.prod() ** (1 / grid.ndim) / _COARSEST_ACROSS[grid.ndim], finest)
    steps = math.ceil(math.log(coarsest / finest) / math.log(1.7))
    return [finest * (coarsest / finest) ** (k / max(steps, 1)) for k in range(steps, -1, -1)]


def pair_stages(grid: Grid, finest: float, kind: str, stiffness: float) -> list[Stage]:
    """The stages of `register` for the fixed `grid`."""
    levels = spacings(grid, finest)
    linear = Rigid() if kind == "rigid" else Affine()
    stages = [Stage(levels[0], 2, Rigid()), Stage(levels[0], 3, linear)]
    if kind != "elastic":
        return stages + [Stage(spacing, 4, linear) for spacing in levels[1:] or levels]
    return stages + bending_stages(levels[1:] or levels, stiffness)


def bending_stages(levels: list[float], stiffness: float = 1.0, rest: Array | None = None) -> list[Stage]:
    """Elastic stages at these element sizes, bending the field away from `rest`."""
    finest = levels[-1]
    cost = _BENDING * stiffness / finest
    return [Stage(spacing, 6 if spacing > finest else 4, Bending(cost * spacing, rest)) for spacing in levels]
