"""Turn the later days of a simulated course into cone-beam CTs, by projecting and reconstructing them.

    simulate_cone_beam.py DAYS.csv OUT_FOLDER [--seed 0] [--metal]

DAYS.csv comes from simulate_days.py on an uncropped CT (pelvis/005-whole). The first day stays a planning CT.
Scatter, photon noise, detector gain, gas that moves during the scan and a field narrower than the body act on the
projections, so the shading, streaks and rings have no formula in the image. Rays are parallel and slices
independent, which a real scanner's are not. Each scan has its own origin, at its isocentre. Results on these must
say "simulated". Needs numpy, scipy and SimpleITK.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage, sparse

PIXEL, SLICE, WIDTH, LENGTH = 1.5, 3.0, 480, 160  # mm
FIELDS = (260, 410)  # mm across: a full and a half fan
WATER = 0.02  # attenuation per mm
TITANIUM = 8000  # HU
ANGLES = np.linspace(0, np.pi, 300, endpoint=False)
SIDE = round(WIDTH / PIXEL)
Y, X = np.indices((SIDE, SIDE)).reshape(2, -1) - (SIDE - 1) / 2


def rays(angle):
    """The sparse (detector, pixel) weights of one view."""
    place = np.clip(X * np.cos(angle) + Y * np.sin(angle) + (SIDE - 1) / 2, 0, SIDE - 1.001)
    low, share = place.astype(int), (place % 1).astype(np.float32)
    weights, rows = np.column_stack([1 - share, share]).ravel(), np.column_stack([low, low + 1]).ravel()
    return sparse.csc_array((weights, rows, np.arange(0, len(rows) + 1, 2)), (SIDE, SIDE * SIDE))


def attenuation(ct):
    return np.ascontiguousarray((np.maximum(ct + 1000, 0) * WATER / 1000).reshape(len(ct), -1).T, np.float32)


def gas_moved(rng, ct):
    body = np.array([ndimage.binary_fill_holes(plane) for plane in ct > -300])
    gas = body & (ct < -300)
    moved = np.roll(gas, rng.integers(-3, 4, 3), (0, 1, 2)) & (ct > -50) & (ct < 100)
    return np.where(moved, -800, np.where(gas, 0, ct))


def measure(rng, ct):
    """Line integrals (view, detector, slice) as the scanner sees them."""
    states, change = (attenuation(ct), attenuation(gas_moved(rng, ct))), rng.uniform(1.8, 2.8)
    depth = np.array([rays(angle) @ states[int(angle > change)] for angle in ANGLES]) * PIXEL
    depth = ndimage.gaussian_filter1d(depth, 0.7, axis=1)
    primary = np.exp(-depth)
    scatter = ndimage.gaussian_filter(np.sqrt(primary) * depth, (0, 70 / PIXEL, 70 / SLICE))
    middle = np.s_[:, SIDE // 2]
    scatter *= rng.uniform(0.15, 0.35) * np.median(primary[middle]) / np.median(scatter[middle])
    photons = rng.uniform(2500, 5000) / np.median(primary[middle])
    gain = 1 + 0.002 * rng.standard_normal(depth.shape[1:])
    return -np.log(np.maximum(rng.poisson((primary + scatter) * photons), 1) * gain / photons)


def reconstruct(depth, field):
    """Filtered back-projection of the rays within the field, tapered beyond it."""
    first = round((WIDTH - field) / 2 / PIXEL)
    depth = np.pad(depth[:, first:-first], ((0, 0), (first, first), (0, 0)), "edge")
    beyond = np.maximum(np.abs(np.arange(SIDE) - (SIDE - 1) / 2) * PIXEL - field / 2, 0)
    depth *= np.cos(np.minimum(beyond / 60, 1) * np.pi / 2)[:, None]
    frequency = fft.rfftfreq(4 * SIDE)
    ramp = (frequency * np.cos(np.pi * frequency))[:, None]
    filtered = fft.irfft(fft.rfft(depth, 4 * SIDE, axis=1) * ramp, axis=1)[:, :SIDE].astype(np.float32)
    total = sum(rays(angle).T @ view for angle, view in zip(ANGLES, filtered, strict=False))
    values = total.T * np.pi / len(ANGLES) / PIXEL / WATER * 1000 - 1000
    values[:, np.hypot(X, Y) * PIXEL > field / 2] = -1000
    return np.clip(values, -1000, 3000).reshape(-1, SIDE, SIDE), first


def prostate_index(labels):
    return np.argwhere(sitk.GetArrayViewFromImage(labels) == 2).mean(0)[::-1]


def with_metal(image, labels, density):
    """The thick bone of one hip becomes a prosthesis of this `density`, in HU."""
    ct, spacing = sitk.GetArrayFromImage(image), np.array(image.GetSpacing())
    indices = np.ix_(*map(np.arange, ct.shape))[::-1]
    x, _, z = ((index - at) * step for index, at, step in zip(indices, prostate_index(labels), spacing, strict=True))
    hip = (x > 65) & (x < 140) & (np.abs(z) < 60) & (ndimage.gaussian_filter(ct, 5 / spacing[::-1]) > 220)
    changed = sitk.GetImageFromArray(np.where(hip, density, ct).astype(ct.dtype))
    changed.CopyInformation(image)
    return changed


def cone_beam(rng, image, labels, field):
    prostate = image.TransformContinuousIndexToPhysicalPoint(prostate_index(labels).tolist())
    isocentre = prostate + rng.normal([0, 0, 20], 6)
    grid = sitk.Image([SIDE, SIDE, round(LENGTH / SLICE)], sitk.sitkFloat32)
    grid.SetSpacing([PIXEL, PIXEL, SLICE])
    grid.SetOrigin((-(np.array(grid.GetSize()) - 1) / 2 * grid.GetSpacing()).tolist())
    couch = sitk.TranslationTransform(3, isocentre.tolist())
    ct = sitk.GetArrayFromImage(sitk.Resample(image, grid, couch, sitk.sitkLinear, -1000, sitk.sitkFloat32))
    values, first = reconstruct(measure(rng, ct), field)
    scan = sitk.GetImageFromArray(values.astype(np.int16))
    scan.CopyInformation(grid)
    scan = scan[first:-first, first:-first]
    return scan, sitk.Resample(labels, scan, couch, sitk.sitkLabelLinear), isocentre


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("days", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--metal", action="store_true", help="give the patient a hip prosthesis")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with Path(args.days).open(newline="") as file:
        header, first, *later = csv.reader(file)
    for name in first[1:]:
        shutil.copyfile(args.days.parent / name, args.out / name)
    if args.metal:
        plan, drawn = (args.out / name for name in first[1:3])
        sitk.WriteImage(with_metal(sitk.ReadImage(plan), sitk.ReadImage(drawn), 3000), plan)
    for day, (_, *names, landmarks) in enumerate(later):
        image, labels = (sitk.ReadImage(args.days.parent / name) for name in names)
        image = with_metal(image, labels, TITANIUM) if args.metal else image
        *images, isocentre = cone_beam(np.random.default_rng([args.seed, day]), image, labels, FIELDS[day % 2])
        for name, image in zip(names, images, strict=False):
            sitk.WriteImage(image, args.out / name, useCompression=True)
        markups = json.loads((args.days.parent / landmarks).read_text())
        for point in markups["markups"][0]["controlPoints"]:
            point["position"] = (point["position"] - isocentre).tolist()
        (args.out / landmarks).write_text(json.dumps(markups, indent=1))
    with (args.out / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, first, *later])


if __name__ == "__main__":
    main()
