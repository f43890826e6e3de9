"""What each stage of the default paths adds: median Dice with it taken out.

python stages.py {organ,pair} DATA DAYS.csv [--sets SET ...]
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk
from course_accuracy import without_match

import priorseg
from priorseg.batch.loading import organ_training_set
from priorseg.core.measures import dice
from priorseg.morphon import registration
from priorseg.morphon.schedule import PAIR_METRIC
from priorseg.organ.active_shape import ActiveShapeModel
from priorseg.organ.template import Template
from priorseg.organ.tissue import TissueBand

TRAINING_DAYS = 5
SIMULATED = {"bladder": "1", "prostate": "2"}
REAL = {"hippocampus": "1,2", "prostate-mr": "1"}


def unregistered(template, image, centre):
    return template.points + centre


ORGAN_STAGES = {
    "nothing": nullcontext,
    "the template's registration": lambda: patch.object(Template, "register", unregistered),
    "the posterior": without_match,
}
ONE_PATIENT = {"the tissue band": lambda: patch.object(TissueBand, "follow", lambda _, image, start: (start, 1.0))}
POPULATION = {"the active shape model": lambda: patch.object(ActiveShapeModel, "fit", lambda _, surface, *__: surface)}
PAIR_STAGES = {
    "nothing": nullcontext,
    "local phase": lambda: patch.object(registration, "PAIR_METRIC", PAIR_METRIC.second),
    "local intensity": lambda: patch.object(registration, "PAIR_METRIC", PAIR_METRIC.first),
}


def report(title, stages, outline, images, masks):
    for name, taken_out in stages.items():
        with taken_out():
            found = [sitk.GetArrayFromImage(outline(image)) > 0 for image in images]
        overlaps = [dice(one, sitk.GetArrayFromImage(mask) > 0) for one, mask in zip(found, masks, strict=True)]
        print(f"{title}, without {name}: {np.median(overlaps):.3f}", flush=True)


def measure_organ(title, training, tested, refinement):
    images, masks = map(list, tested[:2])
    model = priorseg.train_organ(*training[:2])
    report(title, ORGAN_STAGES | refinement, lambda image: priorseg.segment_organ(image, model).labels, images, masks)


def measure_pair(title, training, tested, _):
    images, masks = map(list, tested[:2])
    source, drawn = training[0][0], training[1][0]

    def carried(image, **settings):
        return priorseg.register(image, source, **settings).warp_labels(drawn)

    report(f"{title} pair", PAIR_STAGES, carried, images, masks)
    affine = {"the field": nullcontext}
    report(f"{title} pair", affine, lambda image: carried(image, regularization="affine"), images, masks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", choices=["organ", "pair"])
    parser.add_argument("data", type=Path)
    parser.add_argument("days", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SIMULATED | REAL, default=SIMULATED | REAL)
    args = parser.parse_args()
    measure = measure_organ if args.path == "organ" else measure_pair
    for name in args.sets:
        if name in SIMULATED:
            days = organ_training_set(args.days, SIMULATED[name])
            earlier, later = [part[:TRAINING_DAYS] for part in days], [part[TRAINING_DAYS:] for part in days]
            measure(f"simulated {name}", earlier, later, ONE_PATIENT)
        else:
            tables = (args.data / name / part / "cases.csv" for part in ("train", "test"))
            measure(name, *(organ_training_set(table, REAL[name]) for table in tables), POPULATION)


if __name__ == "__main__":
    main()
