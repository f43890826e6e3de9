"""The stages of a pair's registration, which atlases share."""

import math

from priorseg.core.grid import Grid
from priorseg.core.types import Array
from priorseg.morphon.engine import Stage
from priorseg.morphon.local_intensity import FAR, NEAR, LocalIntensity
from priorseg.morphon.local_phase import LocalPhase
from priorseg.morphon.metric import Blend, Metric
from priorseg.morphon.regularisers import affine, rigid
from priorseg.morphon.spectral import LEAST_TENSION, Bending

MOST_ELEMENTS = 4_000_000
MOST_UNLIKE_ELEMENTS = 1_800_000  # images of different contrasts share no finer detail
_COARSEST_ACROSS = {2: 28, 3: 14}  # elements
_BENDING = 0.22
_ALIKE = 0.8  # an agreement

PAIR_METRIC = Blend(LocalPhase(tempered=True), LocalIntensity(NEAR), share=0.7)
ATLAS_METRIC = Blend(LocalPhase(tempered=True), LocalIntensity(FAR), share=0.7)


def working_spacing(grid: Grid, most: int = MOST_ELEMENTS) -> float:
    """The finest element, in mm: a voxel's mean size, or more where the image would have over `most`."""
    return float(max(grid.voxel_volume, grid.volume / most) ** (1 / grid.ndim))


def spacings(grid: Grid, finest: float) -> list[float]:
    """The pyramid's element sizes, coarse to fine."""
    coarsest = max(grid.size / _COARSEST_ACROSS[grid.ndim], finest)
    steps = math.ceil(math.log(coarsest / finest) / math.log(1.7))
    return [finest * (coarsest / finest) ** (k / max(steps, 1)) for k in range(steps, -1, -1)]


def linear_stages(levels: list[float], metric: Metric, kind: str = "elastic", *, scaling: bool = True) -> list[Stage]:
    """Rigid, then affine if `scaling` and `kind` allow: at the coarsest level alone where an elastic part follows."""
    linear = affine if scaling and kind != "rigid" else rigid
    finer = [] if kind == "elastic" else [Stage(spacing, 4, metric, linear) for spacing in levels[1:] or levels]
    return [Stage(levels[0], 2, metric, rigid), Stage(levels[0], 3, metric, linear), *finer]


def tension_at(agreement: float) -> float:
    """Images of low affine `agreement` hold things that have no match. Tension keeps the field from chasing them."""
    return LEAST_TENSION + 2 * max(_ALIKE - agreement, 0)


def bending_stages(
    levels: list[float], metric: Metric, stiffness: float, rest: Array | None = None, tension: float = LEAST_TENSION
) -> list[Stage]:
    """Elastic stages at all but the coarsest of `levels`, bending the field away from `rest`."""
    finest = levels[-1]
    stages = []
    for spacing in levels[1:] or levels:
        bending = Bending(_BENDING * stiffness * spacing / finest, tension, rest=rest)
        stages.append(Stage(spacing, 6 if spacing > finest else 4, metric, bending))
    return stages
