"""The three ways to find an organ: as published, in one patient, and in a population."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from priorseg.appearance.detector import Channels, Detector
from priorseg.appearance.matches import MatchName
from priorseg.core.contrast_agent import without_contrast_agent
from priorseg.core.geometry import homogeneous
from priorseg.core.image import Image
from priorseg.core.intensities import without_gas
from priorseg.core.progress import Progress
from priorseg.core.result import Checks
from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep, dot
from priorseg.mrep.boundary import LEVEL, Surface, implied_boundary
from priorseg.mrep.prior import ShapePrior, generic_share
from priorseg.mrep.topology import subdivision
from priorseg.organ.active_shape import ActiveShapeModel
from priorseg.organ.inputs import surroundings
from priorseg.organ.intensities import corrected, for_regions, levelled, on_model_scale, windowed
from priorseg.organ.model import OrganModel
from priorseg.organ.posterior import Tissue, most_probable, most_probable_with_tissue
from priorseg.organ.tissue import TissueBand, least_usual

_CROP_MARGIN = 1.4  # organ radii about the start
_ASSUMED_CLICK_ERROR = 0.1  # organ radii, until the cases show it
_MOST_SHIFT = 2.0  # depths by which a refinement may move the boundary
# In depths. A CT's tissue is followed more surely than distributions can place it; an MR's less so.
_TISSUE_ERROR = {"ct": 0.06, "cone beam": 0.05, "other": 0.4}
_WIDER = 2.0  # the prior's deviations for images other than CT, which show organs that contract and bend
_MOST_DISAGREEMENT = 0.08  # organ radii between the atoms' boundary and the refined one: about a Dice of 0.88
_LEAST_RESEMBLANCE = 0.5  # of one patient's days
CLEAR_IN_CONE_BEAM, _LEAST_IN_CONE_BEAM = 0.5, 0.3  # resemblances
_SAME_SURROUNDINGS = 0.47  # an agreement
_DOUBTFUL_SUPPORT, _LEAST_SUPPORT = 0.47, 0.3  # the detector's mean chance


@dataclass(frozen=True, eq=False)
class Refined:
    """A boundary finer than the atoms can go, whether anything like the organ was `found` there, and `doubts`."""

    surface: Surface
    found: bool
    doubts: Checks
    chances: Array | float = 1.0  # that each point is on the boundary
    resemblance: float = 1.0  # of one patient's tissue to that of their earlier days


@dataclass(frozen=True, eq=False)
class Candidate:
    """An organ before it has made room for others. `image` is the one in which `mrep` was found.

    `mean` is the prior's, and `start` the boundary after its registration, before any match has moved it.
    """

    mean: MRep
    start: Surface
    mrep: MRep
    image: Image
    refined: Refined


def as_published(
    scan: Image, model: OrganModel, match: MatchName, landmarks: Array | None, report: Progress
) -> Candidate:
    """Stough et al., section 3.1. The paper has no start without landmarks, so that one is ours."""
    clicked = landmarks is not None and model.landmarks is not None
    prior = (
        _posed_prior(model, landmarks) if landmarks is not None and clicked else _shifted_prior(scan, model, landmarks)
    )
    image, centre = _near_start(scan, model, prior)
    tissue = windowed(without_gas(image))
    start = implied_boundary(prior.mean) if clicked else _registered(model, tissue, centre)
    points = None if clicked else start.points
    report(0.3, f"Fitting the {model.name}'s atoms")
    image = for_regions(image, model.depth)
    basis = prior.basis(with_generic=False)
    mrep = most_probable(prior.mean, basis, points, image, model.match(match, True), model.depth, rounds=3)
    report(0.7, f"Checking the {model.name}'s boundary")
    boundary = implied_boundary(mrep)
    judge = _followed(model, tissue, boundary) if model.one_patient else _fitted(_active_shape(model, tissue), boundary)
    gap = np.abs(judge.surface.heights_above(boundary)).mean() / boundary.radius()
    doubt = "The refinement would put the boundary elsewhere; check it, or do not segment as published."
    checked = replace(judge, surface=boundary, doubts={**judge.doubts, doubt: gap > _MOST_DISAGREEMENT})
    return Candidate(prior.mean, start, mrep, image, checked)


def one_patient(
    scan: Image, model: OrganModel, match: MatchName, landmarks: Array | None, report: Progress
) -> Candidate:
    """The template's registration starts it; one posterior of the prior, the match and the tissue ends it."""
    return _in_one_patient(scan, model, match, _shifted_prior(scan, model, landmarks), None, report)


def from_boundary(scan: Image, model: OrganModel, match: MatchName, start: Surface, report: Progress) -> Candidate:
    """Like `one_patient`, where another registration has put the boundary at `start`."""
    return _in_one_patient(scan, model, match, model.prior.placed(np.eye(3), 1.0, start.centre()), start, report)


def _in_one_patient(
    scan: Image, model: OrganModel, match: MatchName, prior: ShapePrior, start: Surface | None, report: Progress
) -> Candidate:
    image, centre = _corrected_near(scan, model, prior)
    tissue = windowed(without_gas(image))
    model = _without_agent(model, tissue, centre)
    # Left to itself, the match finds an MR's organ from afar; a cone beam's streaks would lead it astray.
    match_first = image.kind == "other" or (image.kind == "ct" and start is None)
    start = start or _registered(model, tissue, centre)
    report(0.3, f"Fitting the {model.name}'s atoms")
    image = for_regions(image, model.depth)
    basis = prior.basis(with_generic=True) * (_WIDER if image.kind == "other" else 1)
    boundary = start
    if match_first:
        boundary = implied_boundary(
            most_probable(prior.mean, basis, start.points, image, model.match(match), model.depth)
        )
    report(0.6, f"Refining the {model.name}'s boundary")
    followed = _followed(model, tissue, boundary)
    said = Tissue(followed.surface, _TISSUE_ERROR[image.kind] * model.depth)
    mrep, surface = most_probable_with_tissue(prior.mean, basis, said, image, model.match(match), model.depth)
    return Candidate(prior.mean, start, mrep, image, replace(followed, surface=surface))


def population(
    scan: Image, model: OrganModel, match: MatchName, landmarks: Array | None, report: Progress
) -> Candidate:
    """An active shape model chooses the posterior's start, as a stranger may be far from the mean, and refines it."""
    prior = _shifted_prior(scan, model, landmarks)
    image, centre = _corrected_near(scan, model, prior)
    tissue = windowed(without_gas(image))
    shape = _active_shape(model, tissue)
    coarse = shape.coarse(subdivision(model.mean.grid, 1)[1])
    start = _registered(model, tissue, centre)
    points = coarse.best_start(start.points, centre)
    report(0.3, f"Fitting the {model.name}'s atoms")
    image = for_regions(image, model.depth)
    mrep = most_probable(prior.mean, prior.basis(with_generic=True), points, image, model.match(match), model.depth)
    report(0.7, f"Refining the {model.name}'s boundary")
    return Candidate(prior.mean, start, mrep, image, _fitted(shape, implied_boundary(mrep)))


def _corrected_near(scan: Image, model: OrganModel, prior: ShapePrior) -> tuple[Image, Array]:
    """The corrected scan about the prior's mean, and that mean's centre."""
    image, centre = _near_start(scan, model, prior)
    return corrected(image, centre, model.template), centre


def _registered(model: OrganModel, tissue: Image, centre: Array) -> Surface:
    return Surface(model.template.register(tissue, centre), subdivision(model.mean.grid, LEVEL)[1])


def _without_agent(model: OrganModel, tissue: Image, centre: Array) -> OrganModel:
    """The model, with its pictures drained of contrast agent that its days had and today's `tissue` lacks."""
    if tissue.kind == "other":
        return model
    assert isinstance(model.refinement, TissueBand)
    to_today = homogeneous(np.eye(3), centre)
    template, band = (without_contrast_agent(one.mean, tissue, to_today) for one in (model.template, model.refinement))
    if template is model.template.mean:
        return model
    return replace(
        model,
        template=replace(model.template, total=template.values * model.template.coverage),
        refinement=replace(model.refinement, total=band.values * model.refinement.coverage),
    )


def _shifted_prior(scan: Image, model: OrganModel, landmarks: Array | None) -> ShapePrior:
    """The shape prior, moved to the landmarks or to wherever the scan looks like the template."""
    if landmarks is not None and model.landmarks is not None:
        # Clicks are a few millimetres off, which says little of the turn and the size; the Morphon finds those.
        return model.prior.placed(np.eye(3), 1.0, landmarks.mean(0) - model.landmarks.mean(0))
    template = model.template
    thinned = scan.cropped(
        tuple(slice(None, None, max(int(template.radius / 6 / own), 1)) for own in scan.grid.spacing)
    )
    thinned = thinned.with_values(thinned.bands.astype(np.float32))
    overview = windowed(levelled(on_model_scale(thinned, scan.grid.centre, template, model.settings.modality)))
    # A model that has seen no landmarks cannot place itself by them, but they still say where to look.
    return model.prior.placed(np.eye(3), 1.0, template.search(overview, landmarks))


def _posed_prior(model: OrganModel, landmarks: Array) -> ShapePrior:
    """The paper's similarity. Two points leave the turn about their axis open, so the smallest turn is taken."""
    assert model.landmarks is not None
    middles = np.array([case.landmarks.mean(0) for case in model.cases])
    assumed = generic_share(model.case_count) * (_ASSUMED_CLICK_ERROR * model.template.radius) ** 2
    prior = model.prior.with_shifts(np.sqrt(np.nanvar(middles, 0) + assumed))
    learned, clicked = (apex - base for base, apex in (model.landmarks, landmarks))
    turn = Rotation.align_vectors(clicked, learned)[0].as_matrix()
    scale = float(np.linalg.norm(clicked) / np.linalg.norm(learned))
    return prior.placed(turn, scale, landmarks.mean(0) - scale * turn @ model.landmarks.mean(0))


def _near_start(scan: Image, model: OrganModel, prior: ShapePrior) -> tuple[Image, Array]:
    """The scan about the prior's mean, on the model's scale, and that mean's centre."""
    template = model.template
    centre = implied_boundary(prior.mean).centre()
    near = surroundings(scan, centre, template.reach(_CROP_MARGIN), template.radius)
    return on_model_scale(near, centre, template, model.settings.modality), centre


def _followed(model: OrganModel, tissue: Image, boundary: Surface) -> Refined:
    assert isinstance(model.refinement, TissueBand)
    surface, resemblance = model.refinement.follow(tissue, boundary)
    surface = _kept_near(surface, boundary, model.depth)
    unlike = "The tissue around the organ is unlike this model's; check that the scan is of the same patient."
    if tissue.kind == "cone beam":  # streaks lower the resemblance as much as another patient would
        faint = "This cone beam shows too little of the organ's tissue to confirm the outline; check it."
        agreement = model.template.rigid_agreement(tissue, surface.centre())
        doubts = {faint: resemblance < CLEAR_IN_CONE_BEAM, unlike: agreement < _SAME_SURROUNDINGS}
        return Refined(surface, resemblance >= _LEAST_IN_CONE_BEAM, doubts, resemblance=resemblance)
    doubts = {unlike: resemblance < least_usual(model.refinement.resemblances[1:])}
    return Refined(surface, resemblance >= _LEAST_RESEMBLANCE, doubts, resemblance=resemblance)


def _active_shape(model: OrganModel, tissue: Image) -> ActiveShapeModel:
    assert isinstance(model.refinement, Detector)
    return ActiveShapeModel(Channels.of(tissue, model.depth), model.refinement, model.boundary_prior)


def _fitted(shape: ActiveShapeModel, boundary: Surface) -> Refined:
    surface = shape.fit(boundary)
    support = shape.support(surface)
    doubts = {"Much of the outline does not look like this organ's boundary; check it.": support < _DOUBTFUL_SUPPORT}
    surface = _kept_near(surface, boundary, shape.channels.depth)
    return Refined(surface, support >= _LEAST_SUPPORT, doubts, shape.chances(surface))


def _kept_near(surface: Surface, boundary: Surface, depth: float) -> Surface:
    normals = boundary.normals()
    shifts = dot(surface.points - boundary.points, normals)
    excess = shifts - np.clip(shifts, -_MOST_SHIFT * depth, _MOST_SHIFT * depth)
    return surface.moved(-excess[:, None] * normals)
