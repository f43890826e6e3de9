"""Atlas segmentation with the registration tools that a user would pick instead.

    peers.py PEER ATLASES.csv CASES.csv RESULTS [--atlases N] [--label 1,2] [--margin MM]

PEER is start (no registration), demons, elastix, syn, syn-cc, greedy or convexadam. The first N atlases
other than the case itself are registered to it and vote. Results are laid out for score.py.
With landmarks in both tables the start is a shift between them, else between the image centres.
The settings are close to each tool's defaults. Needs SimpleITK and, for the peer
in use, itk-elastix, antspyx, picsl-greedy, or convexadam with a CPU build of torch.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from score import read_rows, select


def start(fixed, moving):
    """Each peer takes two images on one grid, and returns what warps another image on that grid to an array."""
    return sitk.GetArrayFromImage


def demons(fixed, moving):
    moving = sitk.HistogramMatching(moving, fixed, 256, 7, False)
    field = None
    for shrink, iterations in ((4, 60), (2, 40), (1, 20)):
        step = shrink * min(fixed.GetSpacing())
        factors = [max(1, round(step / s)) for s in fixed.GetSpacing()]
        small = [sitk.Shrink(sitk.SmoothingRecursiveGaussian(i, step / 2), factors) for i in (fixed, moving)]
        method = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(iterations)
        method.SetStandardDeviations([1.5 / f * shrink for f in factors])
        field = method.Execute(*small) if field is None else method.Execute(*small, sitk.Resample(field, small[0]))
    transform = sitk.DisplacementFieldTransform(field)
    return lambda image: sitk.GetArrayFromImage(sitk.Resample(image, fixed, transform))


def elastix(fixed, moving):
    import itk

    def convert(image):
        converted = itk.image_from_array(sitk.GetArrayFromImage(image))
        converted.SetSpacing(image.GetSpacing())
        return converted

    settings = itk.ParameterObject.New()
    settings.AddParameterMap(settings.GetDefaultParameterMap("affine", 3))
    settings.AddParameterMap(settings.GetDefaultParameterMap("bspline", 3, 10.0))
    _, transform = itk.elastix_registration_method(convert(fixed), convert(moving), parameter_object=settings)
    transform.SetParameter("FinalBSplineInterpolationOrder", "1")

    def warp(image):
        with tempfile.TemporaryDirectory() as folder:
            return itk.array_from_image(itk.transformix_filter(convert(image), transform, output_directory=folder))

    return warp


def syn(fixed, moving, **options):
    import ants

    def convert(image):
        return ants.from_numpy(sitk.GetArrayFromImage(image).T, spacing=image.GetSpacing())

    fixed, folder = convert(fixed), tempfile.TemporaryDirectory()
    found = ants.registration(fixed, convert(moving), "SyN", "Identity", outprefix=f"{folder.name}/", **options)
    return lambda image, _kept=folder: ants.apply_transforms(fixed, convert(image), found["fwdtransforms"]).numpy().T


def syn_cc(fixed, moving):
    return syn(fixed, moving, syn_metric="CC", syn_sampling=2, reg_iterations=(40, 20, 5))


def greedy(fixed, moving):
    from picsl_greedy import Greedy3D

    tool = Greedy3D()
    pair = f"-threads {sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()} -V 0 -i fixed moving -m NCC 2x2x2"
    tool.execute(f"{pair} -a -ia-identity -n 60x30x0 -o affine", fixed=fixed, moving=moving, affine=None)
    tool.execute(f"{pair} -it affine -n 100x50x10 -o warp", warp=None)

    def warp(image):
        tool.execute("-V 0 -rf fixed -rm image warped -r warp affine", image=image, warped=None)
        return sitk.GetArrayFromImage(tool["warped"])

    return warp


def convexadam(fixed, moving):
    from convexAdam.apply_convex import apply_convex
    from convexAdam.convex_adam_MIND import convex_adam_pt
    from torch import float32

    step = float(np.prod(fixed.GetSpacing()) ** (1 / 3))  # it takes voxels for cubes
    size = [round(n * s / step) for n, s in zip(fixed.GetSize(), fixed.GetSpacing(), strict=False)]
    grid = sitk.Resample(
        fixed, size, sitk.Transform(), sitk.sitkLinear, fixed.GetOrigin(), [step] * 3, fixed.GetDirection()
    )

    def in_cubes(image):
        return sitk.GetArrayFromImage(sitk.Resample(image, grid, useNearestNeighborExtrapolator=True))

    field = convex_adam_pt(in_cubes(fixed), in_cubes(moving), grid_sp=2 if min(size) < 48 else 4, dtype=float32)

    def warp(image):
        warped = sitk.GetImageFromArray(apply_convex(field, in_cubes(image)))
        warped.CopyInformation(grid)
        return sitk.GetArrayFromImage(sitk.Resample(warped, fixed))

    return warp


PEERS = {
    "start": start,
    "demons": demons,
    "elastix": elastix,
    "syn": syn,
    "syn-cc": syn_cc,
    "greedy": greedy,
    "convexadam": convexadam,
}


def anchor(image, table, row):
    if row.get("landmarks"):
        clicks = json.loads((table.parent / row["landmarks"]).read_text())["markups"][0]["controlPoints"]
        return np.mean([c["position"] for c in clicks], axis=0)
    return np.array(image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()]))


def box_around(mask, spacing, margin):
    reach = np.ceil(margin / np.array(spacing[::-1])).astype(int)
    index = np.argwhere(mask > 0.5)
    return tuple(slice(max(a, 0), b + 1) for a, b in zip(index.min(0) - reach, index.max(0) + reach, strict=False))


def read_image(path, window):
    image = sitk.ReadImage(path, sitk.sitkFloat32)
    low, high = window or np.percentile(sitk.GetArrayViewFromImage(image), [0.5, 99.5])
    return sitk.IntensityWindowing(image, float(low), float(high), 0.0, 255.0)


def segment(args, case):
    """Return the voted mask and the seconds spent registering."""
    fixed = read_image(args.cases.parent / case["image"], args.window)
    votes, seconds = np.zeros(fixed.GetSize()[::-1], np.float32), 0.0
    atlases = [a for a in read_rows(args.atlas_table) if a["id"] != case["id"]][: args.atlases]
    for atlas in atlases:
        moving = read_image(args.atlas_table.parent / atlas["image"], args.window)
        labels = sitk.GetArrayFromImage(sitk.ReadImage(args.atlas_table.parent / atlas["labels"]))
        mask = sitk.GetImageFromArray(select(labels, args.label).astype(np.float32))
        mask.CopyInformation(moving)
        shift = anchor(moving, args.atlas_table, atlas) - anchor(fixed, args.cases, case)
        shift = sitk.TranslationTransform(3, shift.tolist())
        moving = sitk.Resample(moving, fixed, shift, useNearestNeighborExtrapolator=True)
        mask = sitk.Resample(mask, fixed, shift)
        box = box_around(sitk.GetArrayFromImage(mask), fixed.GetSpacing(), args.margin)
        began = time.perf_counter()
        votes[box] += PEERS[args.peer](fixed[box[::-1]], moving[box[::-1]])(mask[box[::-1]])
        seconds += time.perf_counter() - began
    voted = sitk.GetImageFromArray((votes > len(atlases) / 2).astype(np.uint8))
    voted.CopyInformation(fixed)
    return voted, seconds


def main():
    def numbers(text):
        return [int(n) for n in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    for name in ("atlas_table", "cases", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--atlases", type=int, default=1)
    parser.add_argument("--label", type=numbers, help="labels that form the organ (default: all)")
    parser.add_argument("--margin", type=float, default=25, help="mm registered around the atlas's organ")
    parser.add_argument("--window", type=numbers, help="intensity window; for CT: --window=-200,250")
    args = parser.parse_args()
    times = []
    for case in read_rows(args.cases):
        labels, seconds = segment(args, case)
        (args.results / case["id"]).mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(labels, args.results / case["id"] / "labels.nrrd", useCompression=True)
        times.append(seconds)
    print(json.dumps({"peer": args.peer, "median_seconds": round(float(np.median(times)), 3)}))


if __name__ == "__main__":
    main()
