"""The inputs of interfaces.py, and each feature as a call from Python and from Slicer's Logic classes.

A feature takes the command line's parsed arguments, loads its inputs, and returns the call to be timed.
"""

import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import priorseg
from priorseg.batch import loading
from priorseg.bonescan.phantom import synthetic_bone_scan
from priorseg.bonescan.training import study_bone_model
from priorseg.cli.main import main
from priorseg.cli.parser import build_parser
from priorseg.core.conversion import resample, to_image
from priorseg.core.grid import Grid
from priorseg.course.phantom import phantom_dose, phantom_structures
from priorseg.io.writing import write_csv, write_image
from priorseg.organ.phantom import PROSTATE, pelvic_phantom

SCANS, DAYS, CROPS, VISITS = 10, 3, 5, 2
MR_OF_HOUNSFIELD = [-1000, -300, -95, 8, 48, 220, 650], [0, 0, 900, 600, 250, 700, 50]


def enlarged(image, factor, nearest=False):
    grid = Grid.of(image)
    larger = resample(image, grid.with_spacing(grid.spacing / factor ** (1 / grid.ndim)), nearest=nearest)
    return sitk.Cast(larger, image.GetPixelID())


def table(name, header, cases):
    rows = [[number, *(f"{name}{number}-{column}.nrrd" for column in header)] for number in range(len(cases))]
    for row, contents in zip(rows, cases, strict=True):
        for path, content in zip(row[1:], contents, strict=True):
            (write_image if isinstance(content, sitk.Image) else priorseg.write_structures)(content, path)
    write_csv(["id", *header], rows, f"{name}.csv")
    return rows


def cropped(day):
    centre = np.argwhere(sitk.GetArrayFromImage(day.labels) == PROSTATE).mean(0).astype(int)[::-1].tolist()
    box = tuple(slice(max(at - half, 0), at + half) for at, half in zip(centre, (24, 24, 12), strict=True))
    return day.image[box], day.mask(PROSTATE)[box]


def write_unlike(ct):
    """Enough like a cone beam and an MR to take their paths; simulate_cone_beam.py makes those for accuracy."""
    grid, values = Grid.of(ct), sitk.GetArrayFromImage(ct)
    radius = np.linalg.norm((grid.positions() - grid.centre)[..., :2], axis=-1) / (grid.extent[1:].min() / 2)
    cupped = np.where(radius < 1, np.maximum(values - 250 * (1 - radius**2), -1000), -1000)
    write_image(to_image(cupped.astype(np.int16), grid), "cone-beam.nrrd")
    write_image(to_image(np.interp(values, *MR_OF_HOUNSFIELD).astype(np.int16), grid), "mr.nrrd")


def prepare_volumes(factor):
    *days, today = (pelvic_phantom(day + 1) for day in range(CROPS * factor + 1))
    table("days", ["image", "labels"], [(day.image, day.labels) for day in days[: DAYS * factor]])
    table("course", ["image", "labels"], [(day.image, phantom_structures(day)) for day in days[: DAYS * factor + 1]])
    table("crops", ["image", "labels"], [cropped(day) for day in days])
    table("day", ["image", "labels"], [(enlarged(today.image, factor), enlarged(today.labels, factor, nearest=True))])
    write_image(enlarged(cropped(today)[0], factor), "crop.nrrd")
    write_image(phantom_dose(days[0]), "dose.nrrd")
    for name, day in (("plan", days[0]), ("today", today)):
        image = enlarged(day.image, factor)
        write_image(image, f"{name}.nrrd")
        priorseg.write_structures(phantom_structures(day).on(Grid.of(image)), f"{name}.seg.nrrd")
    write_unlike(image)
    rows = [("plan", "plan.nrrd", "plan.seg.nrrd"), ("day", "today.nrrd", "today.seg.nrrd")]
    write_csv(["id", "image", "labels"], rows, "course-day.csv")
    main(["register", "today.nrrd", "plan.nrrd", "--out", "pair"])
    course = priorseg.start_course(priorseg.read_image("plan.nrrd"), priorseg.read_structures("plan.seg.nrrd"))
    course.segment(image).save("day")
    if not Path("../atlas.priorseg").exists():  # the same for every size
        images, masks = zip(*((day.image, day.mask(PROSTATE)) for day in days[:CROPS]), strict=True)
        priorseg.train_organ(images, masks, name="2").save("../organ.priorseg")
        priorseg.train_atlas(*zip(*map(cropped, days[:CROPS]), strict=True)).save("../atlas.priorseg")


def prepare_bone_scans(factor):
    views = ["anterior", "posterior"]
    scans = [list(synthetic_bone_scan(seed).views.values()) for seed in range(SCANS * factor)]
    rows = table("scans", views, scans)
    visits = [[f"{n}-{at}", *files, n, 84 * at] for n, *files in rows[::VISITS] for at in range(VISITS)]
    write_csv(["id", *views, "patient", "day"], visits, "visits.csv")
    main(["bone", "segment", "--cases", "visits.csv", "--out", "cohort", "--jobs", "1"])
    for number, *files in table("scan", views, [[enlarged(view, factor) for view in own] for own in scans[:2]]):
        main(["bone", "segment", *files, "--out", f"result{number}"])


def from_python(a):
    image = priorseg.read_image

    def scans():
        return list(loading.bone_training_set(priorseg.read_cases(a.cases))[0])

    def atlas_cases():
        return [list(part) for part in loading.atlas_training_set(a.cases)[:2]]

    def organ_cases():
        return [list(part) for part in loading.organ_training_set(a.cases, a.label)]

    def visits():
        cases = priorseg.read_cases(a.cases)
        return [(image(case.file("image")), priorseg.read_structures(case.file("labels"))) for case in cases]

    def course(plan, *days):
        learned = priorseg.start_course(*plan)
        for scan, drawn in days:
            learned.segment(scan)
            learned = learned.with_day(scan, drawn)

    def register(fixed, moving):
        found = priorseg.register(fixed, moving)
        return found.fixed_to_moving, found.moving_to_fixed, found.warped

    def warp(found):
        if a.input.name.endswith(".seg.nrrd"):
            return partial(found.warp_structures, priorseg.read_structures(a.input))
        return partial(found.warp, image(a.input))

    def part_of(name, segment, *inputs):
        """Results make some of their parts on first use."""
        return lambda: getattr(segment(*inputs), name)

    calls = {
        "course.run": lambda: partial(course, *visits()),
        "course.compare": lambda: partial(
            priorseg.compare_structures, *map(priorseg.read_structures, (a.structures, a.reference))
        ),
        "register.run": lambda: partial(register, image(a.fixed), image(a.moving)),
        "register.warp": lambda: warp(priorseg.load_result(a.result)),
        "bone.segment": lambda: part_of(
            "findings", priorseg.segment_bone_scan, priorseg.read_bone_scan(a.image, a.posterior)
        ),
        "bone_findings.compare": lambda: partial(
            priorseg.compare_bone_scans, *map(priorseg.load_findings, (a.earlier, a.later))
        ),
        "bone_cohort.rebuild": lambda: partial(priorseg.open_cohort, a.out),
        "bone.train": lambda: partial(priorseg.train_skeleton, scans()),
        "studies.bone": lambda: partial(study_bone_model, scans()),
        "atlas.train": lambda: partial(priorseg.train_atlas, *atlas_cases(), steps=a.steps),
        "atlas.segment": lambda: part_of(
            "labels", priorseg.segment_with_atlas, image(a.image), priorseg.load_model(a.model)
        ),
        "studies.atlas": lambda: partial(priorseg.study_atlas, *atlas_cases()),
        "organ.train": lambda: partial(priorseg.train_organ, *organ_cases()),
        "organ.segment": lambda: part_of(
            "labels", priorseg.segment_organ, image(a.image), priorseg.load_model(a.model[0])
        ),
        "organ.update": lambda: partial(priorseg.load_model(a.model).with_case, *(one[0] for one in organ_cases()[:2])),
        "organ.study": lambda: partial(priorseg.study_organ, *organ_cases()),
    }
    return calls[a.run]()


def from_logic(a, organs, morphon):
    from priorseg.mrml.scene import linked
    from priorseg.mrml.visits import add_contoured
    from priorseg.mrml.volumes import add_volume

    def node(path):
        return add_volume(str(path), priorseg.read_image(path))

    def contoured(image, labels):
        volume = add_contoured(str(image), priorseg.read_image(image), priorseg.read_structures(labels))
        return volume, linked(volume, "structures")

    def cases():
        return [contoured(case.file("image"), case.file("labels")) for case in priorseg.read_cases(a.cases)]

    def columns():
        return zip(*cases(), strict=True)

    def course(dose, plan, *days):
        learned = organs.startCourse(*plan)
        for scan, drawn in days:
            organs.segmentDay(scan, learned, doseNode=dose)
            organs.learnDay(learned, scan, drawn)

    def comparer():
        scan, drawn = contoured("today.nrrd", a.structures)
        day = organs.segmentDay(scan, organs.startCourse(*contoured("plan.nrrd", a.reference)))
        return partial(organs.compareDay, day, drawn)

    def atlas_studier(volumes, labels):
        return partial(morphon.studyAtlas, volumes, segmentationNodes=labels)

    def bone_segmenter(number):
        views = morphon.loadBoneScan(f"scan{number}-anterior.nrrd", f"scan{number}-posterior.nrrd")
        return partial(morphon.segmentBoneScan, *views)

    calls = {
        "course.run": lambda: partial(course, node(a.dose), *cases()),
        "course.compare": comparer,
        "register.run": lambda: partial(morphon.register, node(a.fixed), node(a.moving)),
        "bone.segment": lambda: bone_segmenter(0),
        "bone_findings.compare": lambda: partial(morphon.compareBoneScans, *(bone_segmenter(n)() for n in (0, 1))),
        "bone_cohort.rebuild": lambda: lambda: morphon.openCohort(a.out).close(),
        "bone.train": lambda: partial(morphon.trainSkeletonFromTable, a.cases),
        "studies.bone": lambda: partial(morphon.studySkeletonFromTable, a.cases),
        "atlas.train": lambda: partial(morphon.trainAtlas, *columns(), steps=a.steps),
        "atlas.segment": lambda: partial(morphon.segmentWithAtlas, node(a.image), priorseg.load_model(a.model)),
        "studies.atlas": lambda: atlas_studier(*columns()),
        "organ.train": lambda: partial(organs.train, *columns(), a.label),
        "organ.segment": lambda: partial(organs.segment, node(a.image), priorseg.load_model(a.model[0])),
        "organ.update": lambda: partial(organs.withCase, priorseg.load_model(a.model), *cases()[0]),
        "organ.study": lambda: partial(organs.study, *columns(), a.label),
    }
    return calls[a.run]()


def seconds_of(call):
    """Processor seconds. A quick call is timed again, once its imports and caches are warm."""
    for _ in range(2):
        began = time.process_time()
        call()
        if (seconds := time.process_time() - began) > 2:
            break
    return seconds


def timed(interface, words):
    if words[0] == "load_result":
        return seconds_of(partial(priorseg.load_result, words[1]))
    arguments = build_parser().parse_args(words)
    if interface == "Python":
        return seconds_of(from_python(arguments))
    with runpy.run_path(str(Path(__file__).parents[1] / "released" / "windowless.py"))["windowless_slicer"]() as slicer:
        return seconds_of(from_logic(arguments, slicer.organs, slicer.morphon))


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare_volumes(int(sys.argv[2]))
        prepare_bone_scans(int(sys.argv[2]))
    else:
        print(timed(sys.argv[1], sys.argv[2:]))
