"""Registering any pair of images."""

import math
import time
from functools import partial

import numpy as np
import SimpleITK as sitk

from priorseg.core.conversion import to_image
from priorseg.core.errors import InputError, one_of
from priorseg.core.geometry import bounding_box
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.intensities import in_hounsfield_units
from priorseg.core.overlay import draw_pair
from priorseg.core.padding import without_padding
from priorseg.core.planes import is_slice, lifted
from priorseg.core.progress import Progress, part
from priorseg.core.threads import one_blas_thread
from priorseg.core.transforms import everywhere, to_deformation
from priorseg.core.warping import warp_image
from priorseg.morphon.alignment import MARGIN, Alignment, align
from priorseg.morphon.cone_beam import run_shaded
from priorseg.morphon.engine import Estimate, run_schedule
from priorseg.morphon.evidence import judged, trust
from priorseg.morphon.result import Registration
from priorseg.morphon.schedule import PAIR_METRIC, bending_stages, tension_at
from priorseg.morphon.sliding import partly_still, run_sliding

REGISTRATION_KINDS = ("rigid", "affine", "elastic")
_STIFFER_UNLIKE = 8.0  # the less the images share, the less their detail may bend the field


@one_blas_thread()
def register(
    fixed: sitk.Image,
    moving: sitk.Image,
    *,
    fixed_mask: sitk.Image | None = None,
    moving_mask: sitk.Image | None = None,
    initial: sitk.Transform | None = None,
    regularization: str = "elastic",
    resolution: float | None = None,
    stiffness: float = 1.0,
    progress: Progress | None = None,
) -> Registration:
    """Find the invertible map between two 2D or two 3D images, on any grids, with one band or several.

    Masks are nonzero where an image counts. `initial` takes fixed points to moving ones; without it the start is
    searched for. `regularization` is one of REGISTRATION_KINDS. `resolution` is the finest working element in mm;
    the field has one vector for two of them. `stiffness` scales the cost of bending the field.

    The method is the Morphon of Knutsson and Andersson, as in Sjöstrand et al., doi:10.1007/978-3-642-04268-3_82.

    >>> plan, today = (priorseg.read_image(f"demo/pelvis-input/day{day}.nrrd") for day in (1, 5))
    >>> found = priorseg.register(today, plan)
    >>> found.status, found.least_jacobian > 0
    ('ok', True)
    """
    began = time.perf_counter()
    _check(fixed, moving, initial, regularization, resolution, stiffness)
    part(progress)(0, "Finding the start")
    fixed_grid, moving_grid = Grid.of(fixed), Grid.of(moving)
    target = _within_mask(Image.of(fixed, "The fixed image", fixed_mask))
    source = _within_mask(Image.of(moving, "The moving image", moving_mask))
    if len(target.bands) != len(source.bands):
        target, source = target.grey(), source.grey()
    target, source = in_hounsfield_units(target, source.kind), in_hounsfield_units(source, target.kind)
    target, source = map(_within_mask, without_padding(target, source))
    given = None if initial is None else lambda grid: to_deformation(initial, grid, fixed_grid, moving_grid)
    aligned = align(target, source, given, regularization, resolution)
    final = aligned.linear
    if regularization == "elastic":
        final = bent(aligned, stiffness, part(progress, 0.2, 1), may_slide=initial is None)

    whole = everywhere(final.deformation, fixed_grid, moving_grid)
    region = final.deformation.grid
    if is_slice(fixed_grid):
        region = lifted(final.deformation, fixed_grid, moving_grid).grid.cropped(np.s_[1:2, :, :])
    fixed, moving = sitk.Image(fixed), sitk.Image(moving)  # copies on write, so the caller may change theirs
    return Registration(
        verdict=judged(aligned, final),
        seconds=time.perf_counter() - began,
        settings={"regularization": regularization, "resolution": aligned.levels[-1], "stiffness": stiffness},
        measured={
            "agreement": final.agreement,
            "contrast": aligned.contrast,
            "inverted_contrast": aligned.contrast == "inverted",
        },
        overlay=partial(draw_pair, fixed, moving, whole, region),
        fixed=fixed_grid,
        moving=moving_grid,
        region=region,
        deformation=whole,
        warp_moving=partial(warp_image, moving, whole, fixed_grid),
        region_certainty=partial(to_image, final.certainty.reshape(region.shape), region),
        region_trust=partial(trust, final.comparison, region),
    )


def bent(aligned: Alignment, stiffness: float, progress: Progress, *, may_slide: bool) -> Estimate:
    """The elastic fit that follows the linear one."""
    fixed, moving, levels, linear = aligned.fixed, aligned.moving, aligned.levels, aligned.linear
    if aligned.contrast == "shaded":
        return run_shaded(aligned, stiffness, progress)
    stiffness *= _STIFFER_UNLIKE if aligned.contrast == "different" else 1
    schedule = bending_stages(levels, PAIR_METRIC, stiffness, tension=tension_at(linear.agreement))
    if may_slide and aligned.contrast == "same" and partly_still(fixed, moving, linear.deformation, levels[-2:][0]):
        return run_sliding(fixed, moving, schedule, progress)
    return run_schedule(fixed, moving, schedule, linear.deformation, progress)


def _within_mask(image: Image) -> Image:
    return image if image.mask is None else image.around(image.grid.cropped(bounding_box(image.mask)).corners, MARGIN)


def _check(
    fixed: sitk.Image,
    moving: sitk.Image,
    initial: sitk.Transform | None,
    regularization: str,
    resolution: float | None,
    stiffness: float,
) -> None:
    one_of(regularization, REGISTRATION_KINDS, "regularization of a pair")
    if not (resolution is None or 0 < resolution < math.inf):
        raise InputError(f"The resolution is {resolution}; give a positive number of mm.")
    if not 0.1 <= stiffness <= 10:
        raise InputError(f"The stiffness is {stiffness}; give a number from 0.1 to 10.")
    kinds = ["one slice" if is_slice(Grid.of(image)) else f"{image.GetDimension()}D" for image in (fixed, moving)]
    if kinds[0] != kinds[1]:
        raise InputError(f"The fixed image is {kinds[0]} and the moving one {kinds[1]}; give two of the same kind.")
    if initial is not None and initial.GetDimension() != fixed.GetDimension():
        raise InputError(f"The initial transform must be {fixed.GetDimension()}D, like the images.")
