"""Whether to believe a pair's registration, by evidence that its metric did not optimise."""

import numpy as np
import SimpleITK as sitk

from priorseg.core.caching import cached_per_object
from priorseg.core.conversion import to_image
from priorseg.core.deformation import Deformation
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.result import Verdict
from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.alignment import Alignment
from priorseg.morphon.edge_directions import edge_directions, shared_directions
from priorseg.morphon.engine import Estimate
from priorseg.morphon.metric import Comparison
from priorseg.morphon.skeleton import skeleton_of

_EDGES_ACROSS = {2: 80, 3: 40}  # elements
_TRUST_REACH = 1.5  # of those elements
_ONE_ANATOMY = 0.75  # a linear fit's agreement that settles it
_LEAST_SHARED_EDGES = {"same": 0.7, "inverted": 0.7, "shaded": 0.53, "different": 0.4}
_LEAST_LINEAR_AGREEMENT = 0.5  # where no field was fitted, so that edges need not meet
_LEAST_OVERLAP = 0.25


def judged(aligned: Alignment, final: Estimate) -> Verdict:
    """A free field makes even unrelated images agree fairly well; it cannot make their edges run alike."""
    matrix = final.deformation.affine[:-1, :-1]
    stretches = np.linalg.svd(matrix, compute_uv=False)
    level, moving = final.comparison.fixed, aligned.moving
    room = min(_volume(level.grid, level.mask), _volume(moving.grid, moving.mask) / stretches.prod())
    overlap = _volume(level.grid, final.comparison.weight)
    doubts = {
        "The images agree poorly, so check the result; they may be of different parts or people.": _unrelated(
            aligned, final
        ),
        "The bones differ; check the result, and that both scans are of one person.": (
            aligned.contrast == "shaded" and skeleton_of(aligned, final).of_two_people
        ),
        "The images barely overlap after registration.": overlap < _LEAST_OVERLAP * room,
        "The map mirrors the image.": np.linalg.det(matrix) <= 0,
        "The image had to be stretched more than twice as much one way as another.": stretches[0] > 2 * stretches[-1],
    }
    return Verdict.of(doubts)


def trust(comparison: Comparison, region: Grid) -> sitk.Image:
    """On the field's `region`, from 0 to 1: how well the two images' edges run alike around each place."""
    fixed, warped = _edges(comparison)
    sums = np.stack(
        [(one.bands * other.bands).sum(0) for one, other in ((fixed, warped), (fixed, fixed), (warped, warped))]
    )
    product, first, second = smooth(sums, [_TRUST_REACH] * fixed.grid.ndim)
    energy = np.sqrt(first * second)
    local = np.clip(product / (energy + 0.05 * energy.mean() + 1e-12), 0, 1)
    return to_image((resize(local, comparison.weight.shape) * comparison.weight).reshape(region.shape), region)


def _unrelated(aligned: Alignment, final: Estimate) -> bool:
    linear = aligned.linear.agreement
    if final is aligned.linear:
        return linear < _LEAST_LINEAR_AGREEMENT
    if aligned.contrast != "different" and linear > _ONE_ANATOMY and aligned.looks_alike:
        return False
    fixed, warped = _edges(final.comparison)
    shared, _ = shared_directions(fixed, warped, Deformation.from_affine(fixed.grid))
    return shared < _LEAST_SHARED_EDGES[aligned.contrast]


@cached_per_object
def _edges(comparison: Comparison) -> list[Image]:
    level = comparison.fixed
    grid = level.grid.resized(level.bands.shape[1:])
    spacing = max(grid.size / _EDGES_ACROSS[grid.ndim], float(level.grid.spacing.mean()))
    mask = resize(comparison.weight, grid.shape)
    return [edge_directions(Image(bands, grid, mask), spacing) for bands in (level.bands, comparison.warped)]


def _volume(grid: Grid, mask: Array | None) -> float:
    return float(grid.volume * (1 if mask is None else mask.mean()))
