"""A clinic's structure set, carried onto its own CT and onto a known warp of it, and read back by other programs.

python course_round_trip.py DATA/pelvis/002

Needs dciodvfy and plastimatch on the path, and dicompyler-core with pydicom 2. The dose is synthetic.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

import priorseg
from priorseg.core.conversion import resample, to_image
from priorseg.core.grid import Grid
from priorseg.core.measures import dice
from priorseg.core.structures import Structure, Structures

AMPLITUDE, WAVELENGTH = 4.0, 200.0  # mm


def known_warp(grid):
    """From the day's points to the plan's: a turn, a shift and smooth waves, which bend the bones as well."""
    waves = AMPLITUDE * np.sin(2 * np.pi * np.roll(grid.positions() - grid.centre, 1, -1) / WAVELENGTH + (0, 1, 2))
    field = sitk.DisplacementFieldTransform(to_image(np.moveaxis(waves, -1, 0), grid))
    return sitk.CompositeTransform([sitk.Euler3DTransform(grid.centre.tolist(), 0.03, 0, -0.02, (3, -4, 2)), field])


def warped(structures, transform):
    def mask(place):
        share = to_image(structures.only([place]).merged().astype(np.float32), structures.grid)
        return sitk.GetArrayFromImage(resample(share, structures.grid, transform, nearest=False)) > 0.5

    return Structures(structures.grid, tuple(Structure.of(s.name, s.value, mask(n)) for n, s in enumerate(structures)))


def report(title, day, truth):
    print(title)
    for name, score in priorseg.compare_structures(day.structures, truth).items():
        role, status = day.planned[name].role, day.verdicts[name].status
        print(f"  {name:28} {role:7} {score.volume_ml:7.1f} ml  {score.dice:.3f}  {status}")


def run(command, folder):
    return subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=False)


def read_by_others(image, day, folder):
    from dicompylercore import dvhcalc

    grid = Grid.of(image)
    target = max((one for one in day.structures if "prostat" in one.name.lower()), key=lambda one: one.voxels)
    distance = np.linalg.norm(grid.positions() - target.centre(grid), axis=-1)
    sitk.WriteImage(image, folder / "ct.nrrd")
    sitk.WriteImage(to_image((2 + 70 * np.exp(-((distance / 55) ** 2))).astype(np.float32), grid), folder / "dose.nrrd")
    run("plastimatch convert --input ct.nrrd --input-dose-img dose.nrrd --output-dicom dicom", folder)
    files = {pydicom.dcmread(file, stop_before_pixels=True).Modality: file for file in (folder / "dicom").iterdir()}
    priorseg.write_structures(day.usable, folder / "structures.dcm", files["CT"])
    errors = [line for line in run("dciodvfy structures.dcm", folder).stderr.splitlines() if line.startswith("Error")]
    print(f"dciodvfy: {len(errors)} errors", *errors[:5], sep="\n  ")
    run("plastimatch convert --input structures.dcm --fixed ct.nrrd --output-prefix masks --prefix-format nrrd", folder)
    own = priorseg.dose_histograms(priorseg.read_dose(files["RTDOSE"]), day.usable)
    print("Dice with plastimatch's mask; mean, D95 and V40 over dicompyler-core's")
    for place, one in enumerate(day.usable):
        theirs = sitk.GetArrayFromImage(sitk.ReadImage(folder / "masks" / f"{one.name}.nrrd")) > 0
        dvh = dvhcalc.get_dvh(str(folder / "structures.dcm"), str(files["RTDOSE"]), place + 1)
        ours = own[one.name]
        pairs = (
            (ours.mean, dvh.mean),
            (ours.dose_to(95), dvh.statistic("D95").value),
            (ours.volume_at(40), dvh.relative_volume.statistic("V40Gy").value),
        )
        ratios = " ".join(f"{a / b:.4f}" if b else f"({a:.1f}, 0)" for a, b in pairs)
        print(f"  {one.name:28} {dice(theirs, day.usable.only([place]).merged()):.4f}  {ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patient", type=Path)
    patient = parser.parse_args().patient
    image = priorseg.read_image(patient / "ct.nrrd")
    planned = priorseg.read_structures(patient / "structures.dcm", image)
    course = priorseg.start_course(image, planned)
    report("On its own CT", course.segment(image), planned)
    warp = known_warp(planned.grid)
    bent = resample(image, planned.grid, warp, nearest=False, beyond=-1000)
    day = course.segment(bent)
    report("On a known warp", day, warped(planned, warp))
    with tempfile.TemporaryDirectory() as folder:
        read_by_others(bent, day, Path(folder))


if __name__ == "__main__":
    main()
