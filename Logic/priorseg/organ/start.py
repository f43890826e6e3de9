"""Where the search for an organ begins: at two landmarks, or wherever the scan looks like the model's template."""

import numpy as np
from scipy.spatial.transform import Rotation

from priorseg.core.types import Array
from priorseg.mrep.prior import ShapePrior
from priorseg.organ.inputs import Source
from priorseg.organ.intensities import windowed
from priorseg.organ.model import OrganModel


def placed_prior(source: Source, model: OrganModel, landmarks: Array | None, *, as_published: bool) -> ShapePrior:
    """The model's shape prior, moved to where the organ should be in the scan."""
    template = model.template
    source.check_fits(template.radius)
    if landmarks is None or model.landmarks is None:
        overview = windowed(model.standardised(source.overview(template.radius / 6), source.grid.centre))
        # A model that has seen no landmarks cannot place itself by them, but they still say where to look.
        return model.prior.placed(np.eye(3), 1.0, template.search(overview, landmarks))
    # Clicks are a few millimetres off, which says little of the turn and the size; only the paper's start trusts them.
    rotation, scale = _turn_and_scale(model.landmarks, landmarks) if as_published else (np.eye(3), 1.0)
    return model.prior.placed(rotation, scale, landmarks.mean(0) - scale * rotation @ model.landmarks.mean(0))


def _turn_and_scale(learned: Array, clicked: Array) -> tuple[Array, float]:
    """Two points leave the turn about their axis open, so this is the smallest turn that lines the axes up."""
    before, after = learned[1] - learned[0], clicked[1] - clicked[0]
    return Rotation.align_vectors(after, before)[0].as_matrix(), float(np.linalg.norm(after) / np.linalg.norm(before))
