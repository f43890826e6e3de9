from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import priorseg
from priorseg.core.geometry import transformed
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.structures import Structure, Structures
from priorseg.course.carrying import Way, carried
from priorseg.course.dose import PlannedDose
from priorseg.course.motion import RegisteredDay
from priorseg.course.names import matched
from priorseg.course.packing import PackedScan
from priorseg.course.phantom import phantom_dose
from priorseg.organ.model import OrganModel
from priorseg.organ.phantom import GRID, pelvic_phantom

POSITIONS = GRID.positions()


def ball(centre, radius):
    return np.linalg.norm(POSITIONS - centre, axis=-1) < radius


def by_name(structures):
    return {one.name: one for one in structures}


def renamed(structures, names):
    return replace(structures, members=tuple(replace(one, name=names.get(one.name, one.name)) for one in structures))


def test_every_structure_comes_through_with_its_looks_and_relations(course, days, today):
    assert list(course.roles.values()) == ["organ", "organ", "organ", "margin", "bone", "bone", "tissue"]
    assert [(s.name, s.colour, s.type) for s in today.structures] == [(s.name, s.colour, s.type) for s in days[0][1]]
    assert today.status == "ok"
    assert min(score.dice for score in priorseg.compare_structures(today.structures, days[1][1]).values()) > 0.93
    found = by_name(today.structures)
    assert found["prostate"].overlap(found["PTV"]) == found["prostate"].voxels
    assert found["bladder"].overlap(found["body"]) == found["bladder"].voxels
    assert found["bladder"].overlap(found["PTV"]) > 0
    assert found["prostate"].overlap(found["bladder"]) == found["prostate"].overlap(found["rectum"]) == 0


def test_a_rigid_motion_is_recovered_and_shifts_nothing_against_bone(days):
    image, planned = days[0]
    odd = {
        "hollow": ball((0, -10, 30), 30) & ~ball((0, -10, 30), 20),
        "pieces": ball((45, 5, -8), 9) | ball((-45, 5, -8), 9),
        "empty": ball((0, 0, 0), 0),
        "beyond": ball((0, 0, 82), 5),
    }
    members = (planned.members[1], planned.members[4], *(Structure.of(n, 9 + k, odd[n]) for k, n in enumerate(odd)))
    course = priorseg.start_course(image, Structures(GRID, members))
    motion = sitk.Euler3DTransform((0, 0, 0), 0.05, 0, 0.04, (30, -12, 55))
    day = course.segment(sitk.TransformGeometry(image[:, :, :40], motion))
    found = by_name(day.structures)
    for one in members[:4]:
        assert 2 * one.overlap(found[one.name]) / (one.voxels + found[one.name].voxels) > 0.96, one.name
        assert np.abs(day.shifts[one.name]).max() < 0.5
    assert np.allclose(
        transformed(day.on_bones, np.zeros((1, 3))), motion.GetInverse().TransformPoint((0, 0, 0)), atol=0.5
    )
    assert [day.verdicts[name].status for name in ("prostate", "empty", "beyond")] == ["ok", "failed", "failed"]
    dose = PlannedDose.of(phantom_dose(pelvic_phantom(1)), course.structures)
    summed, planned = (priorseg.dose_histograms(one, course.structures) for one in (dose.on_plan(day), dose.image))
    assert all(summed[name].mean == pytest.approx(planned[name].mean, rel=0.02) for name in ("prostate", "hollow"))
    assert day.status == "review" and day.shifts["beyond"] is None and len(day.usable) == 4


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_is_carried_to_where_its_centre_goes(seed):
    random = np.random.default_rng(seed)
    centre, radius, motion = random.uniform(-15, 15, 3), random.uniform(8, 25), np.eye(4)
    motion[:3, 3] = random.uniform(-12, 12, 3)
    target = Grid.upright((70, 90, 90), random.uniform(1.6, 2.4, 3), -65)
    found = carried(Structure.of("ball", 1, ball(centre, radius)), GRID, Way.rigid(motion), target)
    assert np.allclose(found.centre(target), centre + motion[:3, 3], atol=0.4)
    assert found.voxels * target.voxel_volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.07)


def test_a_structure_that_the_planning_scan_cuts_off_is_remarked_on(days, today):
    (plan, drawn), (scan, _) = days[:2]
    short = plan[:, :, :-8]
    day = priorseg.start_course(short, drawn.only([2, 3, 6]).on(Grid.of(short))).segment(scan)
    cut = [[name for name, own in one.verdicts.items() if "cut it off" in str(own.remarks)] for one in (day, today)]
    assert cut == [["rectum"], []]


def test_another_patient_is_refused(course, days):
    stranger = pelvic_phantom(2, patient=1).image
    for job in (course.segment, lambda scan: course.with_day(scan, days[1][1])):
        with pytest.raises(priorseg.InputError, match="another patient"):
            job(stranger)


def test_days_are_learned_replaced_removed_and_saved(course, days, today, tmp_path):
    image, drawn = days[1]
    short = replace(drawn.members[2], inside=drawn.members[2].inside.copy())
    short.inside[-10:] = False
    learned = course.with_day(image, Structures(GRID, (replace(short, name="Retto"),)), names={"retto": "rectum"})
    assert learned.days == {"day 1": ["rectum"]} and course.days == {}
    assert learned.with_day(image, drawn.only([1]), "again").days == {"again": ["prostate"]}

    learned.save(tmp_path / "course.priorseg")
    loaded = priorseg.load_model(tmp_path / "course.priorseg", "course")
    assert loaded.days == learned.days and loaded.roles == course.roles
    before, after = (
        priorseg.compare_structures(day.structures, Structures(GRID, (short,)))
        for day in (today, loaded.segment(image))
    )
    # The plan and one day have a voice each, so about half of the cut is followed.
    assert after["rectum"].dice > before["rectum"].dice
    assert (
        before["rectum"].volume_ml - after["rectum"].volume_ml
        > 0.4 * (drawn.members[2].voxels - short.voxels) * 6.75e-3
    )
    assert np.array_equal(loaded.without_day("day 1").now.structures.flattened(), course.structures.flattened())
    with pytest.raises(priorseg.InputError, match="choose out of 'day 1'"):
        loaded.without_day("day 2")


def test_a_true_day_makes_no_structure_worse(course, days):
    learned = course.with_day(*days[1])
    before, after = (
        priorseg.compare_structures(c.segment(days[2][0]).structures, days[2][1]) for c in (course, learned)
    )
    assert all(after[name].dice > before[name].dice - 0.01 for name in before)
    assert not learned.without_scan(days[1][0]).days and learned.without_scan(days[2][0]) is learned


def test_the_last_day_is_registered_once_and_removed_without_relearning_the_others(course, days, tmp_path, monkeypatch):
    first = course.with_day(days[1][0], days[1][1].only([1]))
    first.segment(days[2][0])
    monkeypatch.setattr(RegisteredDay, "of", None)
    first.with_day(days[2][0], days[2][1].only([1])).save(tmp_path / "course.priorseg")
    both = priorseg.load_model(tmp_path / "course.priorseg")
    assert both.without_day("day 1").now.organs["prostate"].model.fit_dice[1] > 0.95
    monkeypatch.setattr(OrganModel, "with_example", None)
    left, expected = (one.now.organs["prostate"].model for one in (both.without_day("day 2"), first))
    assert left.case_count == 2 and np.array_equal(left.template.total, expected.template.total)


@pytest.mark.parametrize("kind", ["ct", "other"])
def test_a_packed_scan_comes_back_bit_for_bit(kind):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (1, *GRID.shape)).astype(np.int16)
    scan = Image(values if kind == "ct" else values / np.float32(7), GRID, None, kind)
    packed = PackedScan.of(scan)
    assert packed.unpacked().bands.tobytes() == scan.bands.tobytes()
    for damaged in (packed.content[:-99], packed.content[::-1].copy()):
        with pytest.raises(priorseg.InputError, match="damaged"):
            replace(packed, content=damaged).unpacked()


def test_a_structure_under_anothers_name_is_not_learned(course, days):
    with pytest.raises(priorseg.InputError, match="'bladder' is not where"):
        course.with_day(days[1][0], renamed(days[1][1].only([4]), {"left femoral head": "bladder"}))
    with pytest.raises(priorseg.InputError, match="map the names"):
        course.with_day(days[1][0], renamed(days[1][1].only([0]), {"bladder": "Vescica"}))


def test_a_saved_day_opens_with_its_corrections(today, tmp_path):
    today.save(tmp_path)
    loaded = priorseg.load_result(tmp_path)
    assert loaded.measures["structures"].keys() == today.verdicts.keys() and loaded.volumes == pytest.approx(
        today.volumes
    )
    priorseg.write_structures(today.structures.only([0]), tmp_path / "structures.seg.nrrd")
    assert list(priorseg.load_result(tmp_path).shifts) == ["bladder"]


@pytest.mark.parametrize(
    ("own", "planned", "expected"),
    [
        (["Stomach_duo_CBCT", "Bowel"], ["Stomach_duo_planCT"], ["Stomach_duo_planCT"]),
        (["femur l", "FEMUR_R"], ["Femur_L", "Femur-R"], ["Femur_L", "Femur-R"]),
        (["PTV-5"], ["PTV+5", "PTV5"], []),
        (["CTV1", "Duct"], ["CTV", "Du"], []),
        (["Bladder_CT", "Bladder_CBCT"], ["Bladder"], []),
    ],
)
def test_names_are_matched_only_where_there_is_no_doubt(own, planned, expected):
    def named(names):
        return Structures(GRID, tuple(Structure.of(name, 1, ball((0, 0, 0), 5)) for name in names))

    assert list(by_name(matched(named(own), named(planned), None)[0])) == expected


def test_scores_of_two_boxes_are_the_known_ones():
    grid = Grid.upright((30, 30, 30), 1.0)
    first, second = np.zeros((2, *grid.shape), bool)
    first[5:25, 5:25, 5:25] = second[5:25, 5:25, 9:29] = True
    own, reference = (Structures(grid, (Structure.of("box", 1, mask),)) for mask in (first, second))
    score = priorseg.compare_structures(own, reference)["box"]
    assert (score.dice, score.distance_95_mm, score.volume_ml) == pytest.approx((0.8, 4, 8))
    assert 0.6 < score.surface_dice < 0.8
    assert priorseg.compare_structures(own, reference, tolerance=4)["box"].surface_dice == 1
