"""The elastic fit of a pair with a cone beam in it, which trusts other things at each scale."""

from dataclasses import replace

from priorseg.core.progress import Progress, part
from priorseg.core.shading import SOFT_DEPARTURE
from priorseg.morphon.alignment import Alignment
from priorseg.morphon.engine import Estimate, Stage, run_schedule
from priorseg.morphon.robust_difference import StreakedDifference
from priorseg.morphon.schedule import PAIR_METRIC, bending_stages
from priorseg.morphon.spectral import GaussianProcess

_STIFFER_COARSE, _STIFFER_FINE, _TENSION = 2.0, 4.0, 0.1
_FINE = 3.0  # mm
_KEPT = 0.4  # of the coarse field, where soft tissue says nothing: gas also moves within an organ that stays
_DEVIATION, _LENGTH = 2.5, 35.0  # mm, of the last correction


def run_shaded(aligned: Alignment, stiffness: float, progress: Progress) -> Estimate:
    """Gas and bone lead a supple field; soft tissue corrects it with a stiffer one, and last without its streaks."""
    fixed, moving, levels = aligned.fixed, aligned.moving, aligned.levels
    found, rest = aligned.linear.deformation, None
    supple = bending_stages(levels, PAIR_METRIC, stiffness * _STIFFER_COARSE, tension=_TENSION)
    if coarse := [stage for stage in supple[:-1] if stage.spacing > _FINE]:
        found = run_schedule(*aligned.coarse, coarse, found, part(progress, 0, 0.3)).deformation
        rest = _KEPT * found.field
    stiff = bending_stages(levels, PAIR_METRIC, stiffness * _STIFFER_FINE, rest, _TENSION)
    estimate = run_schedule(fixed, moving, stiff[len(coarse) :], found, part(progress, 0.3, 0.8))
    if "ct" not in aligned.kinds or fixed.grid.ndim != 3:
        return estimate
    metric = StreakedDifference(aligned.kinds[0] == "cone beam", fixed.grid.lengthwise, 2 * SOFT_DEPARTURE)
    prior = GaussianProcess(_DEVIATION / stiffness**0.5, _LENGTH, rest=estimate.deformation.field)
    last = [Stage(levels[-1], 4, metric, prior)]
    refined = run_schedule(fixed, moving, last, estimate.deformation, part(progress, 0.8, 1))
    return replace(refined, certainty=estimate.certainty)  # this metric's is on another scale
