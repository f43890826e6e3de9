"""From a fitted scan to its findings, with the doubts that bear on their index."""

from dataclasses import replace

import numpy as np

from priorseg.bonescan.checks import SLIGHT_BLACK, UNKNOWN_CURVE
from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.scan import VIEWS, BoneScan
from priorseg.core.result import Verdict
from priorseg.core.sampling import sample_nearest
from priorseg.core.threads import one_blas_thread
from priorseg.core.types import Array
from priorseg.findings.candidates import find_candidates
from priorseg.findings.confluent import patches, with_confluent
from priorseg.findings.detection import WORTH_REVIEW, decided, outlined_spots, unexplained
from priorseg.findings.levels import MARROW, ZONES, contrast, in_zones, of_both_views, ratios, zone_levels, zones
from priorseg.findings.model import HotSpotModel, shipped_hot_spot_model
from priorseg.findings.normal import COARSE, AtlasScan, in_shape_of
from priorseg.findings.physiology import Physiology
from priorseg.findings.prostheses import without_cold_bone
from priorseg.findings.review import Findings
from priorseg.findings.spots import HotSpot, ramp

_SUPERSCAN = (4.5, 7.0)  # the spine over the kidneys; 2.3 is usual
_CONFLUENT, _DIFFUSE = 0.03, 0.25  # of the area of the MARROW bones
_UNSURE_LEVEL, _COLDEST, _SHINES_THROUGH = 0.55, 0.1, 0.25  # in the logarithm
_HANGS_ON_CURVE = "The index hangs on the picture's display curve, which is known roughly; use the camera's own file."
_BUILD = (0.27, -0.12)  # how far a patient's own contrast may lie above and below the atlas's, in the logarithm
_ANY_BUILD = (0.65, 1.6)  # no linear scan has a `contrast` beyond these
_MOST_SWING = 0.3  # of the index, or of 1%
_MOST_CLIPPED = 8  # elements of COARSE


@one_blas_thread()
def examine(scan: BoneScan, views: dict[str, FittedView], verdict: Verdict, model: HotSpotModel) -> Findings:
    """The lesions, and the rejected candidates that are worth a look. `verdict` is that of the fit."""
    if verdict.status == "failed":
        return Findings(scan, views, (), verdict)
    findings = _examined(scan, views, verdict, model)
    if findings.verdict.status != "ok":
        return findings
    first = next(iter(views.values()))
    rivals = first.curve.rivals
    if not first.curve.recovered:  # where its noise cannot tell a picture's curve, its skeleton roughly does
        own = contrast(views, in_shape_of(first.model.mean, model.normal))
        if not _ANY_BUILD[0] < own < _ANY_BUILD[1]:
            return _doubted(findings, UNKNOWN_CURVE)
        rivals = [float(np.exp(error) / own) for error in _BUILD]
    for gamma in rivals:
        other = _examined(scan, {name: view.with_gamma(gamma) for name, view in views.items()}, verdict, model)
        low, high = sorted([findings.index.total, other.index.total])
        if high - low > _MOST_SWING * max(low, 1):
            return _doubted(findings, _HANGS_ON_CURVE)
    return findings


def _doubted(findings: Findings, reason: str) -> Findings:
    return replace(findings, verdict=_joined(findings.verdict, Verdict.of({reason: True})))


def _examined(scan: BoneScan, views: dict[str, FittedView], verdict: Verdict, model: HotSpotModel) -> Findings:
    skeleton = next(iter(views.values())).model
    zone = zones(skeleton)
    reference = model if model.levels else shipped_hot_spot_model()
    normal = in_shape_of(skeleton.mean, reference.normal)
    atlas, ratio = without_cold_bone(AtlasScan.of(views), ratios(views, normal), zone, normal)
    physiology = Physiology.of(views, ratio)

    spots, likeliest = _hot_spots(views, atlas, physiology, model)

    assert reference.levels
    levels = zone_levels(ratio, skeleton)
    healthy = reference.levels.healthy(levels)
    # With an unknown display curve, limbs and soft tissue say little of the trunk; each bone is its own measure.
    curve = next(iter(views.values())).curve
    linear = curve.recovered
    below_the_head = np.isin(ZONES, MARROW) & ~np.isin(ZONES, ["skull", "face"])
    bright_bones = (of_both_views(levels - healthy)[below_the_head] > _UNSURE_LEVEL).any()
    sacrum_from_behind = (levels - healthy)[1, ZONES.index("sacrum")]
    if not linear:
        healthy = np.fmax(levels, healthy - _COLDEST)  # a prosthesis must not make the other side seem bright
    shares, heights = patches(ratio, zone, levels, healthy, physiology, linear)

    marrow = in_zones(zone, *MARROW) & atlas.scanned[:, ::2, ::2]
    diffuse = shares[marrow].sum() > _DIFFUSE * marrow.sum()
    # What the spine's own disease does not explain of this, all bones share; then the limbs are no reference either.
    outshining = _spine_over_kidneys(atlas, zone, shares * heights)
    if superscan := ramp(outshining, *_SUPERSCAN) * (linear and not diffuse):
        healthy = healthy + superscan * (reference.levels.by_soft_tissue(levels) - healthy).clip(max=0)
        shares, heights = patches(ratio, zone, levels, healthy, physiology, linear)
    doubts = {
        "The disease looks diffuse. The index rests on the limbs and soft tissue being normal; check that.": diffuse,
        "All bones far outshine the kidneys, as in diffuse disease (a superscan). Metabolic bone disease and a late "
        "scan look the same, so the index may be far off.": not diffuse and outshining > _SUPERSCAN[0],
        "Whole bones are bright, yet not counted: this picture's own contrast may pass for diffuse disease.": (
            not linear and bright_bones
        ),
        "A raised black level hides the faint limbs by which confluent disease is measured; use the camera's file.": (
            curve.black > SLIGHT_BLACK and shares[marrow].sum() > _CONFLUENT * marrow.sum()
        ),
        "The growth plates look open. Uptake that is alike on both sides was left out; the model is of adults.": (
            physiology.growth.any()
        ),
        "A full bladder hides the sacrum, so the index may miss disease in the pelvis.": (
            physiology.over_sacrum and sacrum_from_behind > _SHINES_THROUGH
        ),
        "The picture is clipped within the skeleton, which hides lesions; use the camera's own file.": (
            _clipped(views, marrow & ~physiology.glow) > _MOST_CLIPPED
        ),
    }
    found = with_confluent(spots, views, shares, heights, zone)
    probability = model.scan_probability(max(likeliest, 0.95 * float(shares.max())))
    return Findings(scan, views, found, _joined(verdict, Verdict.of(doubts)), scan_probability=probability)


def _hot_spots(
    views: dict[str, FittedView], atlas: AtlasScan, physiology: Physiology, model: HotSpotModel
) -> tuple[list[HotSpot], float]:
    """The spots that are worth review, and the highest probability of one that is not normal uptake."""
    skeleton = next(iter(views.values())).model
    normal = in_shape_of(skeleton.mean, model.normal)
    candidates = find_candidates(atlas, normal, skeleton)
    chances = model.probabilities(candidates, atlas, normal)
    spots = outlined_spots(views, atlas, candidates, chances, WORTH_REVIEW * model.threshold)
    suspects = unexplained(spots, views, physiology)
    judged = [*decided(suspects, model.threshold), *(spot for spot in spots if spot not in suspects)]
    likeliest = max([spot.probability or 0 for spot in suspects] + [WORTH_REVIEW * model.threshold / 2])
    return sorted(judged, key=lambda spot: spot.number), likeliest


def _spine_over_kidneys(atlas: AtlasScan, zone: Array, disease: Array) -> float:
    """From behind, without the logarithmic excess of known `disease`; 0 if the scan does not show them."""
    uptake, seen = np.expm1(atlas.levels[1, ::2, ::2]) / np.exp(disease[1]), atlas.scanned[1, ::2, ::2]
    spine, kidneys = (seen & in_zones(zone[1], *z) for z in (("thoracic spine", "lumbar spine"), ("kidneys",)))
    return float(np.median(uptake[spine]) / (uptake[kidneys].mean() + 1e-6)) if spine.any() and kidneys.any() else 0.0


def _clipped(views: dict[str, FittedView], where: Array) -> int:
    """How many elements of `where` (2, *COARSE) have their view's highest value."""
    return sum(
        int((sample_nearest(view.uptake, view.pixels_of(COARSE))[where[VIEWS.index(name)]] == view.uptake.max()).sum())
        for name, view in views.items()
    )


def _joined(first: Verdict, second: Verdict) -> Verdict:
    """Each reason once, as a loaded result's verdict has those of its findings already."""
    both = Verdict.worst([("", first), ("", second)])
    return Verdict(both.status, tuple(dict.fromkeys(both.reasons)), both.remarks)
