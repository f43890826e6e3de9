"""Known warps of real images, under bias, contrast and misplacement, and a full-size CT: volume_warps.py DATA

DATA holds hippocampus/, prostate-mr/ and pelvis/. Errors are in fixed voxels, over the half of the image's inner
part that has the stronger gradient. Each copy gets noise of its own, 2% of an MR image's range or 10 HU, and the
warped one is padded with zeros.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation
from volume_cases import read_cases

import priorseg
from priorseg.core.conversion import to_image, to_scalars
from priorseg.core.deformation import Deformation
from priorseg.core.geometry import homogeneous, within
from priorseg.core.grid import Grid
from priorseg.core.transforms import forward_transform


def smooth_noise(rng, shape, sigma):
    values = ndimage.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap")
    return (values / values.std()).astype(np.float32)


def unit(rng):
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def known_warp(rng, grid, shift, degrees):
    """A field of 2% of the image's size along each axis, correlated over an eighth of it, and a rigid motion."""
    size = grid.extent.prod() ** (1 / 3)
    coarse = grid.with_spacing(size / 40)
    field = 0.02 * size * np.stack([smooth_noise(rng, coarse.shape, 5) for _ in range(3)])
    turn = Rotation.from_rotvec(degrees * unit(rng), degrees=True).as_matrix()
    return Deformation(coarse, field, homogeneous(turn, grid.centre - turn @ grid.centre + shift * unit(rng)))


def biased(rng, values):
    ramp = np.tensordot(
        unit(rng), np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in values.shape), indexing="ij")), 1
    )
    return values * np.exp(0.5 * ramp)


CHANGES = {
    "plain": lambda rng, values: values,
    "bias field": biased,
    "gamma 2": lambda rng, values: values**2,
    "inverted": lambda rng, values: 1 - values,
}


def trial(image, seed, change="plain", shift=0.0, degrees=3.0):
    """Returns the error before and after, and whether the result was flagged."""
    rng, grid, values = np.random.default_rng(seed), Grid.of(image), to_scalars(image)
    is_ct = values.min() < -500
    low, high = (-1000, 1000) if is_ct else np.percentile(values, [0.5, 99.5])
    values, truth = np.clip((values - low) / (high - low), 0, 1), known_warp(rng, grid, shift, degrees)
    at = truth.moving_indices(grid, grid.shape)
    fixed = ndimage.map_coordinates(values, at, order=1, mode="nearest")
    copies = [
        copy + rng.normal(0, 0.005 if is_ct else 0.02, grid.shape) for copy in (fixed, CHANGES[change](rng, values))
    ]
    copies = [low + copy * (high - low) for copy in copies]
    found = priorseg.register(to_image(copies[0] * within(at, grid.shape), grid), to_image(copies[1], grid))
    places, shape = np.indices(grid.shape), np.reshape(grid.shape, (3, 1, 1, 1))
    inner = np.all([np.abs((where + 0.5) / shape - 0.5) < 0.4 for where in (at, places)], axis=(0, 1))
    slope = np.linalg.norm(np.gradient(fixed, *grid.spacing), axis=0)
    points = rng.choice(np.argwhere(inner & (slope > np.median(slope[inner]))), 1000)
    mapped = grid.to_index([found.fixed_to_moving.TransformPoint(point) for point in grid.to_world(points)])
    wanted = at[(slice(None), *points.T)].T
    return *(np.linalg.norm(guess - wanted, axis=1).mean() for guess in (points, mapped)), found.status != "ok"


def report(title, rows):
    before, after, flagged = np.transpose(rows)
    print(
        f"{title:44} {len(rows)} trials  before {before.mean():5.2f}  after: mean {after.mean():.2f}, "
        f"worst {after.max():.2f}  flagged {flagged.sum():.0f}",
        flush=True,
    )


def large_pair(path):
    """A known warp of the uncropped CT, that CT, both interpolated to 512 x 512 x 200, and the warp."""
    small = sitk.ReadImage(path)
    grid = Grid.of(small).resized((200, 512, 512))
    geometry = (
        grid.shape[::-1],
        sitk.Transform(),
        sitk.sitkLinear,
        grid.origin,
        grid.spacing[::-1],
        small.GetDirection(),
    )
    moving = sitk.Resample(small, *geometry, -1000)
    truth = forward_transform(known_warp(np.random.default_rng(0), grid, 40, 10))
    return sitk.Resample(sitk.Resample(small, truth, sitk.sitkLinear, -1000), *geometry, -1000), moving, truth


def wall_seconds(fixed, moving, threads):
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    began = time.perf_counter()
    priorseg.register(fixed, moving)
    return time.perf_counter() - began


def full_size(path):
    fixed, moving, truth = large_pair(path)
    grid = Grid.of(fixed)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    began = time.process_time()
    found = priorseg.register(fixed, moving)
    seconds = time.process_time() - began
    _ = found.warped, found.moving_to_fixed
    outputs = time.process_time() - began - seconds
    points = grid.to_world(
        np.random.default_rng(0).choice(np.argwhere(sitk.GetArrayViewFromImage(fixed)[::4, ::4, ::4] > 200), 1000) * 4
    )
    misses = [np.subtract(found.fixed_to_moving.TransformPoint(p), truth.TransformPoint(p)) for p in points]
    print(
        f"512 x 512 x 200: {seconds:.1f} CPU s at {found.settings['resolution']:.1f} mm, {outputs:.1f} s more for "
        f"warped image and the inverse; peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB; "
        f"error in bone {np.linalg.norm(misses, axis=1).mean():.2f} mm; "
        f"round trip {found.round_trip_error:.3f} voxels; least Jacobian {found.least_jacobian:.2f}"
    )
    one, two = np.median([[wall_seconds(fixed, moving, threads) for threads in (1, 2)] for _ in range(3)], axis=0)
    print(f"By the clock: {one:.1f} s on one thread, {two:.1f} s on two, {one / two:.2f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=4, help="images of each MR set")
    parser.add_argument("--full-size", action="store_true", help="run the full-size CT alone, to measure its memory")
    args = parser.parse_args()
    if args.full_size:
        full_size(args.data / "pelvis/005-whole/ct.nrrd")
        return
    sets = {
        name: [case.image for case in read_cases(args.data / name / args.split / "cases.csv", args.count)]
        for name in ("hippocampus", "prostate-mr")
    }
    sets["pelvic CT"] = [
        sitk.ReadImage(args.data / "pelvis" / patient / "ct.nrrd")[30:-30, 50:-50, 10:-10] for patient in ("002", "005")
    ]
    first = 0 if args.split == "test" else 100
    for name, images in sets.items():
        for change in ["plain"] if name == "pelvic CT" else CHANGES:
            report(f"{name}, {change}", [trial(image, seed, change) for seed, image in enumerate(images, first)])
        shift = 10 if name == "hippocampus" else 40  # a hippocampus crop is only 35 mm wide
        rows = [trial(image, seed, "plain", shift, 20) for seed, image in enumerate(images * 2, first)]
        report(f"{name}, {shift} mm and 20 degrees", rows)


if __name__ == "__main__":
    main()
