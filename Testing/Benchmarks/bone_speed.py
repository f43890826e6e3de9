"""segment_bone_scan beside elastix, ANTs SyN and OpenCV's DIS flow, in one run: bone_speed.py CASES.csv

The peers get PriorSeg's atlas, preprocessing and start, as one band at half size, and are timed on registration alone.
With --tune, every candidate setting runs. Otherwise only the first does: on the training scans, it was the
fastest within 0.002 of that peer's best Dice.
Needs itk-elastix, antspyx and opencv-python-headless.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace

import ants
import cv2
import itk
import numpy as np
from bone_cases import as_scan, read_cases, scan_dice

import priorseg
from priorseg.bonescan.atlas_space import ATLAS_GRID, SPACING
from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.fitting import extent_start, fit_scan
from priorseg.bonescan.model import shipped_model
from priorseg.bonescan.schedule import skeleton_schedule
from priorseg.core.deformation import Deformation
from priorseg.morphon.engine import run_schedule


def timed(call, *arguments, **options):
    began = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - began


def elastix(fixed, moving, grid=12.0, iterations=256, metric="AdvancedMattesMutualInformation"):
    """Like each peer, returns the displacement (rows, columns, xy) in pixels, and the seconds it took to register."""
    fixed, moving, settings = itk.image_from_array(fixed), itk.image_from_array(moving), itk.ParameterObject.New()
    for stage in (settings.GetDefaultParameterMap("affine", 3), settings.GetDefaultParameterMap("bspline", 3, grid)):
        stage["Metric"] = (metric, *stage["Metric"][1:])
        stage["MaximumNumberOfIterations"] = (str(iterations),)
        settings.AddParameterMap(stage)
    (_, transform), seconds = timed(itk.elastix_registration_method, fixed, moving, parameter_object=settings)
    with tempfile.TemporaryDirectory() as folder:
        field = itk.transformix_deformation_field(moving, transform, output_directory=folder)
        return itk.array_from_image(field), seconds


def syn(fixed, moving, **options):
    fixed, moving = ants.from_numpy(fixed.T), ants.from_numpy(moving.T)
    with tempfile.TemporaryDirectory() as folder:
        found, seconds = timed(ants.registration, fixed, moving, "SyN", "Identity", outprefix=f"{folder}/", **options)
        whole = ants.apply_transforms(fixed, moving, found["fwdtransforms"], compose=f"{folder}/")
        return ants.image_read(whole).numpy().swapaxes(0, 1), seconds


def dis(fixed, moving, patch=8, finest=0, smoothness=20.0):
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setPatchSize(patch)
    flow.setFinestScale(finest)
    flow.setVariationalRefinementAlpha(smoothness)
    return timed(
        flow.calc, *(np.clip(140 * image, 0, 255).astype(np.uint8, order="C") for image in (fixed, moving)), None
    )


CORRELATION = "AdvancedNormalizedCorrelation"
CC = {"syn_metric": "CC", "syn_sampling": 2}
CANDIDATES = {
    elastix: [
        {"metric": CORRELATION, "grid": 8.0, "iterations": 100},
        {},
        {"metric": CORRELATION},
        {"metric": CORRELATION, "grid": 6.0},
        {"grid": 6.0},
        {"grid": 8.0, "iterations": 500},
    ],
    syn: [CC | {"syn_sampling": 4, "reg_iterations": (40, 20, 0)}, CC | {"reg_iterations": (40, 20, 5)}, {}],
    dis: [{"finest": 1}, {}, {"patch": 12}, {"patch": 12, "smoothness": 60.0}, {"patch": 16, "smoothness": 60.0}],
}


def compare(views, truth, tune):
    """Yield each method's name, Dice, seconds and whether its field folds."""
    model = shipped_model()

    def from_arrays():
        scan = as_scan(views)
        return scan, priorseg.segment_bone_scan(scan)

    (scan, result), seconds = timed(from_arrays)
    ours, folds = scan_dice(scan, result.views.values(), truth), result.measured["least_jacobian"] <= 0
    yield "PriorSeg, arrays to labels and findings", ours, seconds, folds
    stages = skeleton_schedule("sdm+elastic", model.sdm)
    fit = fit_scan(scan, model.mean, stages)
    start, picture = extent_start(fit.prepared), fit.prepared.image
    _, seconds = timed(run_schedule, model.mean.image(scan.views), picture, stages, start)
    yield "PriorSeg, registration alone", ours, seconds, folds
    pair = model.mean.bands.mean(0), start.warp(picture.bands.mean(0), picture.grid, ATLAS_GRID.shape)
    for peer, candidates in CANDIDATES.items():
        for options in candidates if tune else candidates[:1]:
            field, seconds = peer(*pair, **options)
            found = Deformation(ATLAS_GRID, np.moveaxis(field, -1, 0)[::-1].astype(np.float32) * SPACING, start.affine)
            theirs = replace(fit, estimate=replace(fit.estimate, deformation=found))
            labelled = [FittedView.of(name, theirs, model) for name in scan.views]
            yield f"{peer.__name__} {options}", scan_dice(scan, labelled, truth), seconds, found.least_jacobian() <= 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--tune", action="store_true")
    args = parser.parse_args()
    cv2.setNumThreads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    rows = defaultdict(list)
    for case in read_cases(args.cases, args.count):
        for name, *figures in compare(*case, args.tune):
            rows[name].append(figures)
    ours = np.median(np.array(next(iter(rows.values())))[:, 1])
    for name, figures in rows.items():
        overlap, seconds, folds = np.transpose(figures)
        print(
            f"Dice {overlap.mean():.3f}  worst {overlap.min():.3f}  median {np.median(seconds):.4f} s  "
            f"{np.median(seconds) / ours:5.1f} x  folds {folds.sum():2.0f}/{len(folds)}  {name}"
        )


if __name__ == "__main__":
    main()
