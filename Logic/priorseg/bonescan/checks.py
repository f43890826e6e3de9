"""Whether a fit can be trusted, and why not.

The limits were set on training scans and spoiled copies of them; docs/bone-results.md has how well they do.
"""

import numpy as np

from priorseg.bonescan.atlas_space import BODY_HEIGHT
from priorseg.bonescan.fitting import SkeletonFit
from priorseg.bonescan.model import SkeletonModel
from priorseg.core.caching import cached_per_object
from priorseg.core.result import Verdict
from priorseg.core.sampling import resize
from priorseg.core.types import Array
from priorseg.morphon.local_phase import phase_agreement

UNKNOWN_CURVE = "The picture's display curve cannot be recovered, so the index may be far off; use the camera's file."
SLIGHT_BLACK = 0.2  # tissue levels
_LEAST_AGREEMENT = 0.55
_UNRELATED = 0.35
_MOST_SHAPE_DISTANCE = 3.0
_LEAST_LIKENESS = -0.4
_DECISIVE_LIKENESS = 0.4
_LEAST_MIRRORING = -0.3
_STATURES = (600, 2300)  # mm, from the crown to the toes
_PROPORTIONS = (0.7, 1.4)  # width to height, against the atlas's
# Each part's groups and its least agreement. Ribs and vertebrae differ in detail even where the fit is right.
_PARTS = {
    "skull": (("skull",), 0.48),
    "shoulders": (("collarbone", "scapula"), 0.52),
    "upper arms": (("humerus",), 0.58),
    "ribs": (("rib", "sternum"), 0.3),
    "spine": (("cervical", "thoracic", "lumbar"), 0.33),
    "pelvis": (("pelvis", "sacrum"), 0.52),
    "thighs": (("femur",), 0.5),
    "forearms, hands, lower legs and feet": (("other",), 0.5),
}
_ESSENTIAL = ("skull", "ribs", "spine", "pelvis")


def judge(fit: SkeletonFit, model: SkeletonModel) -> tuple[Verdict, dict[str, float]]:
    """The verdict, and the measures behind it."""
    comparison = fit.estimate.comparison
    found = fit.estimate.deformation
    agreement = fit.estimate.agreement
    masks = _part_masks(model, comparison.weight.shape)
    seen = {name: float((mask * comparison.weight).sum() / max(mask.sum(), 1)) for name, mask in masks.items()}
    parts = {name: phase_agreement(comparison, masks[name]) for name in _PARTS if seen[name] > 0.5}
    width, height = np.linalg.norm(found.affine[:2, :2], axis=0)
    measures = {
        "agreement": agreement,
        "least_part_agreement": min(parts.values(), default=0.0),
        "shape_distance": float(np.sqrt(np.mean(model.sdm.coefficients(found) ** 2))),
        "least_jacobian": float(found.least_jacobian() / abs(np.linalg.det(found.affine))),
        "display_gamma": fit.prepared.curve.gamma,
    }
    failures = {"The image does not look like a whole-body bone scan.": agreement < _UNRELATED}
    missing = [name for name in _ESSENTIAL if seen[name] < 0.8]
    poor = [name for name, own in parts.items() if own < _PARTS[name][1]]
    likeness = fit.likeness.values()
    pixel_width, pixel_height = next(iter(fit.scan.views.values())).GetSpacing()
    stature = height * BODY_HEIGHT * (fit.scan.pixel_size or 0) * np.sqrt(pixel_height / pixel_width)
    curve = fit.prepared.curve
    doubts = {
        "The scan agrees poorly with the atlas; check all regions.": agreement < _LEAST_AGREEMENT,
        f"The atlas fits poorly at the {' and the '.join(poor)}.": poor,
        "The skeleton's shape is far from those that the model learned.": (
            measures["shape_distance"] > _MOST_SHAPE_DISTANCE or not _PROPORTIONS[0] < width / height < _PROPORTIONS[1]
        ),
        f"Part of the {' and the '.join(missing)} is outside the image; this may be a spot view.": missing,
        "The scan is upside down. It was taken to be turned, not mirrored; check left and right.": fit.turned,
        "The views look swapped, and are named here by how they look; check left and right.": (
            fit.swapped and fit.scan.views_known
        ),
        "One view looks like the other kind; check that one is anterior and one posterior.": (
            min(likeness) < _LEAST_LIKENESS
        ),
        "Neither the file nor the image says which view is which; left and right may be wrong. Name the views.": (
            not fit.scan.views_known and np.mean(list(likeness)) < _DECISIVE_LIKENESS
        ),
        "The posterior view looks mirrored already; give it as seen from behind.": _mirroring(fit) < _LEAST_MIRRORING,
        f"The pixel size makes the patient {stature / 1000:.1f} m tall, so areas are wrong; check it.": (
            stature and not _STATURES[0] < stature < _STATURES[1]
        ),
        UNKNOWN_CURVE: not curve.plausible,
    }
    cut = [name for name in _PARTS if seen[name] < 0.8 and name not in missing]
    remarks = {
        f"The image leaves out part of the {' and the '.join(cut)}.": cut,
        "The file does not name its views; they were identified from the image.": not fit.scan.views_known,
        f"Only the {next(iter(fit.scan.views))} view was given; the index misses lesions on the far side.": (
            len(fit.scan.views) == 1
        ),
        f"The picture was exported with a gamma of about {curve.gamma:.1f}, which was undone.": (
            abs(curve.gamma - 1) > 0.15
        ),
        "The picture was exported with a raised black level, which was undone.": curve.black > SLIGHT_BLACK,
        "The picture's display curve cannot be read from its noise; grey levels are taken as proportional to counts.": (
            curve.plausible and not curve.recovered
        ),
    }
    return Verdict.of(doubts, failures=failures, remarks=remarks), measures


def _mirroring(fit: SkeletonFit) -> float:
    """The correlation between the two views' departures from symmetry. It is negative if one view is flipped."""
    bands = fit.prepared.image.bands
    if len(bands) < 2:
        return 1.0
    small = resize(bands, [max(n // 4, 2) for n in bands.shape[1:]])
    front, back = small - small[..., ::-1]
    return float((front * back).sum() / np.sqrt((front**2).sum() * (back**2).sum() + 1e-12))


@cached_per_object
def _part_masks(model: SkeletonModel, shape: tuple[int, ...]) -> dict[str, Array]:
    labels = model.labels[:, ::4, ::4]
    members = {name: [r.label for r in model.regions if r.group in groups] for name, (groups, _) in _PARTS.items()}
    return {name: resize(np.isin(labels, wanted).max(0), shape) for name, wanted in members.items()}
