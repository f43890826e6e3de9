"""Training organ models from nodes, segmenting volume nodes, and adding a corrected day."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from priorseg.batch.loading import OrganCases, organ_training_set
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, part, tracked
from priorseg.core.types import FilePath
from priorseg.mrml.cases import check_pairs
from priorseg.mrml.exchange import record_atoms
from priorseg.mrml.landmarks import landmarks_from
from priorseg.mrml.results import ORGANS, Origin
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node, all_linked, link, linked, new_outputs
from priorseg.mrml.segments import add_segments, check_output, mask_from, prepared_output, segment_names
from priorseg.mrml.stored_models import encoded, is_model_node, model_from, replace_model
from priorseg.mrml.surfaces import SURFACE_VIEWS, add_medial_model, add_surface, show_on_surface
from priorseg.mrml.volumes import image_from
from priorseg.organ.model import OrganModel
from priorseg.organ.segmentation import segment_organs
from priorseg.organ.settings import OrganSettings
from priorseg.organ.training import train_organ

LEARNED = "PriorSeg.Learned"


class NamedCases(NamedTuple):
    label: str
    cases: OrganCases

    @property
    def name(self) -> str:
        return self.label.strip() if self.label.strip(" ,0123456789") else f"label {self.label.strip()}"


def cases_from_nodes(
    volumes: Sequence[Node],
    labels: Sequence[Node],
    name: str,
    landmarks: Sequence[Node] | None = None,
    progress: Progress | None = None,
) -> NamedCases:
    check_pairs(volumes, labels, landmarks)
    images, masks = [], []
    for volume, drawn in tracked(list(zip(volumes, labels, strict=True)), part(progress, 0, 0.05), "Reading"):
        image, placement = image_from(volume, "Each training image", part(progress, 0, 0.05))
        images.append(image)
        masks.append(mask_from(drawn, placement, name))
    points = [landmarks_from(node) for node in landmarks or [None] * len(volumes)]
    return NamedCases(name, OrganCases(images, masks, points, [volume.GetName() for volume in volumes]))


def cases_from_table(path: FilePath, label: str) -> NamedCases:
    return NamedCases(label, organ_training_set(path, label))


def train(organ: NamedCases, progress: Progress | None = None, name: str = "", **settings: Any) -> OrganModel:
    """`settings` are the fields of OrganSettings."""
    work = partial(train_organ, *organ.cases, name=name.strip() or organ.name, settings=OrganSettings(**settings))
    return replace(compute(lambda report: work(progress=part(report, 0.05)), progress), label=organ.label)


def segment(
    volume: Node,
    sources: Sequence[Any],
    match: str = "geometric",
    landmarks: Node = None,
    *,
    as_published: bool = False,
    output: Node = None,
    progress: Progress | None = None,
) -> Node:
    """A segmentation with a segment for each model in `sources`, which are models, their nodes or their files.

    It links to each organ's `surface` and to its `medial` sheet and spokes.
    """
    check_output(output)
    image, placement = image_from(volume, progress=part(progress, 0, 0.05))
    origin = Origin(ORGANS, volume)
    points = landmarks_from(landmarks)
    volume_name = volume.GetName()
    models = [model_from(source, "organ", progress) for source in sources]
    names = [model.name for model in models]
    if len(set(names)) < max(len(models), 1):
        raise InputError("Give one model for each organ, and no organ twice.")
    results = compute(
        lambda report: segment_organs(image, models, match, points, as_published=as_published, progress=report),
        progress,
    )
    name = f"{volume_name} {' and '.join(names)} ({match}{', as published' * as_published})"
    with new_outputs(name, volume):
        surfaces, medial = [], []
        node = prepared_output(output, name, placement.grid, volume, names)
        keys = add_segments(node, results.structures, placement.grid)
        for result, key in zip(results, keys.values(), strict=True):
            title = f"{volume_name} {result.name} ({match})"
            colour = node.GetSegmentation().GetSegment(key).GetColor()
            surfaces.append(add_surface(title, result, colour))
            record_atoms(surfaces[-1], result.mrep, placement.grid)
            medial += add_medial_model(title, result.mrep)
        link(node, "surface", *surfaces)
        link(node, "medial", *medial)
        link(node, "volume", volume)
        link(node, "landmarks", landmarks)
        link(node, "model", *filter(is_model_node, sources))
        node.RemoveAttribute(LEARNED)
        origin.record(node, results)
        show_on_surface(node, SURFACE_VIEWS[0])
    return node


def with_case(
    source: Any,
    volume: Node,
    labels: Node,
    name: str | None = None,
    landmarks: Node = None,
    progress: Progress | None = None,
) -> OrganModel:
    """A new model that has also learned the segment `name`, by default the one named like the model or its label."""
    model = model_from(source, "organ", progress)
    image, placement = image_from(volume, progress=progress)
    known = model.name.casefold() in map(str.casefold, segment_names(labels))
    mask = mask_from(labels, placement, name or (model.name if known else model.label or model.name))
    points = landmarks_from(landmarks)

    def work(report: Progress | None) -> OrganModel:
        part(report)(0.3, f"Fitting the {model.name}")
        return model.with_case(image, mask, points)

    return compute(work, progress)


def why_not_learnable(segmentation: Node) -> str:
    """What keeps `learn_result` from running on this node; empty if nothing does."""
    if segmentation.GetAttribute(LEARNED):
        return "This day is already in the model."
    if not (linked(segmentation, "volume") and linked(segmentation, "model")):
        return "The volume or the model of this result is not in the scene."
    return "" if segment_names(segmentation) else "This result has no segments left."


def learn_result(segmentation: Node, progress: Progress | None = None) -> list[OrganModel]:
    """Add a result, as it now stands, to the model nodes that made it: to all of them, or on failure to none."""
    if reason := why_not_learnable(segmentation):
        raise InputError(reason)
    nodes = all_linked(segmentation, "model")
    volume = linked(segmentation, "volume")
    names = [model_from(node, "organ", progress).name for node in nodes]
    # The landmarks were those of the first organ.
    landmarks = [linked(segmentation, "landmarks"), *[None] * len(nodes)]
    models = [with_case(node, volume, segmentation, names[n], landmarks[n], progress) for n, node in enumerate(nodes)]
    for node, text in zip(nodes, compute(lambda _: list(map(encoded, models)), progress), strict=True):
        replace_model(node, text)
    segmentation.SetAttribute(LEARNED, "1")
    return models
