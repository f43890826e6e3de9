"""Training a hot-spot model from scans with boxes round their lesions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from priorseg.bonescan.checks import judge
from priorseg.bonescan.fitted_view import FittedView, fitted_views
from priorseg.bonescan.fitting import fit_scan
from priorseg.bonescan.model import SkeletonModel, shipped_model
from priorseg.bonescan.scan import VIEWS, BoneScan
from priorseg.bonescan.schedule import skeleton_schedule
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, part, tracked
from priorseg.core.result import Verdict
from priorseg.core.sampling import evenly_chosen
from priorseg.core.threads import one_blas_thread
from priorseg.core.types import Array
from priorseg.findings.boxes import LesionBox, hits, sensitivity_and_false_spots
from priorseg.findings.candidates import SCAN_WIDE_FEATURES, Candidates, find_candidates
from priorseg.findings.classifier import Classifier, context_of, fit_context, fit_trees, logistic
from priorseg.findings.detection import decided, outlined_spots, unexplained
from priorseg.findings.levels import NormalLevels, log_uptake, ratios, usual, zone_levels
from priorseg.findings.model import HotSpotModel
from priorseg.findings.network import Network
from priorseg.findings.normal import AtlasScan, NormalUptake
from priorseg.findings.physiology import Physiology
from priorseg.findings.simulation import Lesson, disturbed, planted_features
from priorseg.findings.spots import HotSpot
from priorseg.morphon.regularisers import DEFAULT_REGULARIZATION

FALSE_SPOTS = 2.0
FEWEST_SCANS, FOLDS = 10, 5
_FEWEST_FOR_LEVELS, _MOST_NORMAL_SCANS = 150, 400
_COPIES = 4
_THRESHOLDS = np.geomspace(0.95, 0.01, 90)


@dataclass(frozen=True, eq=False)
class _MarkedScan(Lesson):
    """`rows` are the features and labels in its marked views: its own, then those of its disturbed copies.

    `in_boxes` is (boxes, candidates).
    """

    rows: list[tuple[Array, Array]]
    planted: Array
    in_boxes: Array


@one_blas_thread()
def train_hot_spots(
    scans: Sequence[BoneScan],
    boxes: Sequence[Sequence[LesionBox]],
    normals: Sequence[BoneScan] | None = None,
    *,
    marked_views: Sequence[Sequence[str]] | None = None,
    normal_spots: Sequence[Sequence[LesionBox]] | None = None,
    networks: bool = False,
    skeleton: SkeletonModel | None = None,
    false_spots: float = FALSE_SPOTS,
    progress: Progress | None = None,
) -> HotSpotModel:
    """Learn from `scans`, in both of whose views every lesion has one of that scan's `boxes`.

    A scan of which `marked_views` names only one view teaches the classifier, but has no say in the threshold.
    Normal uptake is measured on `normals`, which need no boxes and may have lesions, or else on `scans`. The
    threshold is the lowest at which cross-validation shows, with 95% confidence, at most `false_spots` per scan.
    `networks` adds convolutional networks, which PyTorch must be installed to train. They also learn from
    `normal_spots`, the boxes round hot spots that are no lesions. Sequences may load lazily.

    >>> priorseg.train_hot_spots(scans[:3], [[], [], []])
    Traceback (most recent call last):
    priorseg.core.errors.InputError: Training needs 10 marked scans, 5 of them with a lesion; add more.
    """
    marked_views = marked_views or [VIEWS] * len(scans)
    whole = [index for index, own in enumerate(marked_views) if len(own) == len(VIEWS)]
    if len(whole) < FEWEST_SCANS or sum(bool(boxes[index]) for index in whole) < FOLDS:
        raise InputError(f"Training needs {FEWEST_SCANS} marked scans, {FOLDS} of them with a lesion; add more.")
    if networks:
        from priorseg.findings.network_training import fit_networks
    skeleton = skeleton or shipped_model()
    rng = np.random.default_rng(0)
    normal, levels = _normal_uptake(normals or scans, skeleton, part(progress, 0, 0.2))
    examples = []
    for index in tracked(range(len(scans)), part(progress, 0.2, 0.4), "Finding candidates"):
        scan = AtlasScan.of(_views(scans, index, skeleton))
        versions = [scan, *(disturbed(scan, rng) for _ in range(_COPIES))]
        found = [find_candidates(version, normal, skeleton) for version in versions]
        in_boxes = [_in_boxes(version, own, boxes[index]) for version, own in zip(versions, found, strict=True)]
        labels = [np.asarray(own.any(0)) for own in in_boxes]
        known = [np.isin(own.views, [VIEWS.index(view) for view in marked_views[index]]) for own in found]
        rows = [(own.features[k], is_lesion[k]) for own, is_lesion, k in zip(found, labels, known, strict=True)]
        boxed = _in_boxes(scan, found[0], normal_spots[index] if normal_spots else []).any(0)
        planted = planted_features(scan, normal, skeleton, rng)
        scan = replace(scan, pixels={})
        examples.append(_MarkedScan(scan, found[0], known[0], labels[0], np.asarray(boxed), rows, planted, in_boxes[0]))
    if sum(examples[index].is_lesion.any() for index in whole) < FOLDS:
        raise InputError("Too few boxes hold a hot spot; check that they count pixels from each view's top left.")
    # Scans with lesions are dealt out evenly.
    folds = np.argsort(np.argsort([-example.is_lesion.sum() for example in examples], kind="stable")) % FOLDS
    by_fold = fit_networks(examples, folds, normal, part(progress, 0.4, 0.6)) if networks else []
    contexts = _held_out_contexts(examples, folds, by_fold, normal, part(progress, 0.6 if networks else 0.4, 0.85))
    weights = fit_context(*_joined(*(_one_per_box(contexts[index], examples[index].in_boxes) for index in whole)))
    spots = []
    for index in tracked(whole, part(progress, 0.85, 0.95), "Choosing the threshold"):
        views = _views(scans, index, skeleton)
        scan, chances = AtlasScan.of(views), logistic(contexts[index] @ weights)
        own = outlined_spots(views, scan, examples[index].candidates, chances, _THRESHOLDS[-1])
        spots.append(unexplained(own, views, Physiology.of(views, ratios(views, normal))))
    whole_boxes = [boxes[index] for index in whole]
    threshold, curve = _threshold_and_curve(whole_boxes, spots, false_spots)
    classifier = _fitted(examples, by_fold)
    return HotSpotModel(normal, classifier, weights, threshold, curve, _calibration(whole_boxes, spots), levels)


def _calibration(boxes: Sequence[Sequence[LesionBox]], spots: Sequence[list[HotSpot]]) -> tuple[float, float]:
    """From the likeliest spot's log odds to those that the scan has a box. It needs scans of both kinds."""
    has_lesion = np.array([bool(own) for own in boxes])
    if min(has_lesion.sum(), (~has_lesion).sum()) < FOLDS:
        return 1.0, 0.0
    likeliest = logit([max([spot.probability or 0 for spot in own] + [_THRESHOLDS[-1]]) for own in spots])
    slope, offset = fit_context(np.column_stack([likeliest, np.ones(len(spots))]), has_lesion)
    return float(slope), float(offset)


def _threshold_and_curve(
    boxes: Sequence[Sequence[LesionBox]], spots: Sequence[list[HotSpot]], false_spots: float
) -> tuple[float, Array]:
    """False spots crowd into a few scans, so their mean is uncertain; its upper confidence limit must be allowed."""
    curve, limits = [], []
    for threshold in _THRESHOLDS:
        accepted = [decided(own, threshold) for own in spots]
        curve.append((threshold, *sensitivity_and_false_spots(boxes, accepted)))
        false = [sensitivity_and_false_spots([own], [found])[1] for own, found in zip(boxes, accepted, strict=True)]
        limits.append(np.mean(false) + 1.645 * np.std(false, ddof=1) / np.sqrt(len(false)))
    return float(_THRESHOLDS[np.array(limits) <= false_spots].min(initial=_THRESHOLDS[0])), np.array(curve)


def _fitted_views(scan: BoneScan, skeleton: SkeletonModel) -> tuple[dict[str, FittedView], Verdict, bool]:
    """The views, the verdict on their fit, and whether they were in the right order."""
    fit = fit_scan(scan, skeleton.mean, skeleton_schedule(DEFAULT_REGULARIZATION, skeleton.sdm))
    return fitted_views(fit, skeleton), judge(fit, skeleton)[0], not fit.swapped


def _views(scans: Sequence[BoneScan], index: int, skeleton: SkeletonModel) -> dict[str, FittedView]:
    views, verdict, in_order = _fitted_views(scans[index], skeleton)
    if len(views) < 2 or verdict.status == "failed" or not in_order:
        raise InputError(
            f"Training scan {index + 1} is not a whole-body scan with both views in their right order; "
            "correct it, or leave it out."
        )
    return views


def _normal_uptake(
    scans: Sequence[BoneScan], skeleton: SkeletonModel, progress: Progress
) -> tuple[NormalUptake, NormalLevels | None]:
    levels, coarse = [], []
    for index in tracked(evenly_chosen(len(scans), _MOST_NORMAL_SCANS), progress, "Measuring normal uptake"):
        views, verdict, _ = _fitted_views(scans[index], skeleton)
        if verdict.status == "ok" and len(views) == 2:
            levels.append(AtlasScan.of(views).levels.astype(np.float16))
            coarse.append(log_uptake(views))
    if len(levels) < FEWEST_SCANS:
        raise InputError(f"Only {len(levels)} scans have both views and fit well; normal uptake needs {FEWEST_SCANS}.")
    normal = NormalUptake.from_arrays(NormalUptake.train(levels, skeleton.mean).to_arrays())  # as it will be stored
    if len(levels) < _FEWEST_FOR_LEVELS:
        return normal, None
    return normal, NormalLevels.train([zone_levels(one - usual(normal), skeleton) for one in coarse])


def _in_boxes(scan: AtlasScan, candidates: Candidates, boxes: Sequence[LesionBox]) -> Array:
    pixels = np.stack([scan.pixels[view] for view in VIEWS])
    rows, columns = pixels[candidates.views, :, candidates.places[0], candidates.places[1]].T
    return hits(boxes, [VIEWS[view] for view in candidates.views], columns, rows)


def _one_per_box(context: Array, in_boxes: Array) -> tuple[Array, Array]:
    """Rows and labels with only each box's likeliest candidate; the ripples in a large box are not lesions too."""
    is_lesion = np.asarray(in_boxes.any(0))
    kept = ~is_lesion
    for own in in_boxes[in_boxes.any(1)]:
        kept[np.where(own, context[:, 0], -np.inf).argmax()] = True
    return context[kept], is_lesion[kept]


def _held_out_contexts(
    examples: Sequence[_MarkedScan], folds: Array, networks: Sequence[Network], normal: NormalUptake, progress: Progress
) -> list[Array]:
    """Each scan's `context_of`, by the trees and the network that did not see its fold."""
    fitted = [
        _fitted(
            [example for example, own in zip(examples, folds, strict=True) if own != fold], networks[fold : fold + 1]
        )
        for fold in tracked(range(FOLDS), progress, "Cross-validating")
    ]
    return [
        context_of(example.candidates, fitted[fold].log_odds(example.candidates, example.scan, normal))
        for example, fold in zip(examples, folds, strict=True)
    ]


def _fitted(examples: Sequence[_MarkedScan], networks: Sequence[Network]) -> Classifier:
    marked = _joined(*(rows for example in examples for rows in example.rows))
    planted = np.concatenate([example.planted for example in examples])
    features, is_lesion = _joined(*(example.rows[0] for example in examples), (planted, np.ones(len(planted), bool)))
    features[:, :SCAN_WIDE_FEATURES] = 0  # they would give away which scans were planted in
    return Classifier(fit_trees(*marked, count=250), fit_trees(features, is_lesion, count=200), tuple(networks))


def _joined(*sets: tuple[Array, Array]) -> tuple[Array, Array]:
    return np.concatenate([features for features, _ in sets]), np.concatenate([labels for _, labels in sets])
