"""Where the search for an organ begins: at two landmarks, or wherever the scan looks like the model's template."""

import numpy as np
from scipy.spatial.transform import Rotation

from priorseg.core.types import Array
from priorseg.mrep.prior import ShapePrior, generic_share
from priorseg.organ.inputs import Source
from priorseg.organ.intensities import windowed
from priorseg.organ.model import OrganModel

_ASSUMED_ERROR = 0.1  # of a start from landmarks, in organ radii, until the cases show it


def placed_prior(source: Source, model: OrganModel, landmarks: Array | None, *, as_published: bool) -> ShapePrior:
    """The model's shape prior, moved to where the organ should be in the scan."""
    template = model.template
    source.check_fits(template.radius)
    if landmarks is None or model.landmarks is None:
        overview = windowed(model.standardised(source.overview(template.radius / 6), source.grid.centre))
        # A model that has seen no landmarks cannot place itself by them, but they still say where to look.
        return model.prior.placed(np.eye(3), 1.0, template.search(overview, landmarks))
    if not as_published:
        # Clicks are a few millimetres off, which says little of the turn and the size; the Morphon finds those.
        return model.prior.placed(np.eye(3), 1.0, landmarks.mean(0) - model.landmarks.mean(0))
    middles = np.array([case.landmarks.mean(0) for case in model.cases])
    assumed = generic_share(model.case_count) * (_ASSUMED_ERROR * template.radius) ** 2
    prior = model.prior.with_shifts(np.sqrt(np.nanvar(middles, 0) + assumed))
    rotation, scale = _turn_and_scale(model.landmarks, landmarks)
    return prior.placed(rotation, scale, landmarks.mean(0) - scale * rotation @ model.landmarks.mean(0))


def _turn_and_scale(learned: Array, clicked: Array) -> tuple[Array, float]:
    """Two points leave the turn about their axis open, so this is the smallest turn that lines the axes up."""
    before, after = learned[1] - learned[0], clicked[1] - clicked[0]
    return Rotation.align_vectors(after, before)[0].as_matrix(), float(np.linalg.norm(after) / np.linalg.norm(before))
