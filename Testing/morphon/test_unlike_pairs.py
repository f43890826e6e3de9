"""Pairs that differ by more than a smooth motion. No fault here is made with the model that corrects it."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from priorseg.core.conversion import to_image
from priorseg.core.grid import Grid
from priorseg.core.measures import dice
from priorseg.organ.phantom import BLADDER, PROSTATE, pelvic_phantom

array = sitk.GetArrayFromImage
PLAN, TODAY = pelvic_phantom(1), pelvic_phantom(3)
COARSE = {"resolution": 3.5}


def like(image, values):
    return to_image(np.asarray(values, np.float32), Grid.of(image))


def overlap(found, moving_labels, fixed_labels, value):
    return dice(array(found.warp_labels(moving_labels)) == value, array(fixed_labels) == value)


def as_cone_beam(ct):
    """A round field that cuts the body, darker towards one side and brighter at its rim."""
    x, y, _ = np.moveaxis(Grid.of(ct).positions() - Grid.of(ct).centre, -1, 0)
    radius = np.hypot(x, y)
    gain = 0.75 + 0.2 * np.tanh(x / 50) * np.cos(y / 60) + 0.4 * np.exp(np.minimum(radius - 85, 0) / 3)
    noise = np.random.default_rng(0).normal(0, 15, x.shape)
    return like(ct, np.where(radius < 85, (array(ct) + 1000) * gain - 1000 + noise, -1000))


def as_mr(ct, fat=900, muscle=300):
    """Air and bone are dark, so some edges keep their sign and others reverse it."""
    smooth = ndimage.gaussian_filter(array(ct).astype(float), 0.7)
    return like(ct, np.interp(smooth, [-900, -130, -70, 25, 60, 250], [5, fat, fat, muscle, muscle, 40]))


def moved(image, shift=(14, -12, 8), degrees=7):
    return sitk.TransformGeometry(image, sitk.Euler3DTransform((0, 0, 0), 0, 0, np.radians(degrees), shift))


@pytest.mark.parametrize("border", [0, 40])
@pytest.mark.parametrize("cone_beam_is_fixed", [True, False])
def test_a_cone_beam_is_registered_without_squeezing_the_body_into_its_field(cone_beam_is_fixed, border):
    sides = (border, border, 0)
    today = (
        moved(sitk.ConstantPad(as_cone_beam(TODAY.image), sides, sides, -1000), (300, 0, -500), 0),
        moved(sitk.ConstantPad(TODAY.labels, sides, sides), (300, 0, -500), 0),
    )
    plan = PLAN.image, PLAN.labels
    fixed, moving = (today, plan) if cone_beam_is_fixed else (plan, today)
    found = priorseg.register(fixed[0], moving[0], **COARSE)
    assert (found.status, found.contrast) == ("ok", "shaded")
    assert np.linalg.det(found.deformation.affine) == pytest.approx(1)
    assert overlap(found, moving[1], fixed[1], PROSTATE) > 0.85
    rigid = priorseg.register(fixed[0], moving[0], regularization="rigid", **COARSE)
    assert overlap(found, moving[1], fixed[1], BLADDER) > overlap(rigid, moving[1], fixed[1], BLADDER) + 0.05


@pytest.mark.parametrize("fixed", [PLAN.image, as_mr(PLAN.image, fat=400, muscle=800)], ids=["ct", "other mr"])
def test_a_moved_mr_is_found_in_another_contrast(fixed):
    found = priorseg.register(fixed, moved(as_mr(PLAN.image)), **COARSE)
    assert (found.status, found.contrast) == ("ok", "different")
    assert overlap(found, moved(PLAN.labels), PLAN.labels, PROSTATE) > 0.92


def test_a_cone_beam_gives_the_same_however_it_is_stored():
    def prostate_in_plan(cone_beam):
        found = priorseg.register(cone_beam, PLAN.image, **COARSE)
        assert (found.status, found.contrast) == ("ok", "shaded")
        return found.deformation.moved(Grid.of(TODAY.labels).to_world(np.argwhere(array(TODAY.labels) == PROSTATE)))

    plain = as_cone_beam(TODAY.image)
    wanted = prostate_in_plan(plain)
    air_at_zero = sitk.Cast(sitk.Clamp(plain + 1024, lowerBound=0), sitk.sitkUInt16)
    for stored in (air_at_zero, sitk.PermuteAxes(plain, [2, 0, 1])):
        assert np.linalg.norm(prostate_in_plan(stored) - wanted, axis=1).mean() < 0.5


def head(white, grey, fluid, seed):
    """A bright scalp, a dark skull and a folded brain, in voxels of 2 mm."""
    radius = np.linalg.norm((np.indices((64, 88, 72)).T - [32, 44, 36]) / [28, 40, 32], axis=-1).T
    folds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=radius.shape), 2.5)
    brain = np.select([folds > 1.1 * folds.std(), folds > 0], [fluid, grey], white)
    values = ndimage.gaussian_filter(np.select([radius < 0.8, radius < 0.88, radius < 1], [brain, 20, 700], 0.0), 0.6)
    return to_image(np.abs(np.random.default_rng(seed).normal(values, 8)), Grid.upright(radius.shape, 2.0, np.zeros(3)))


def test_two_mr_sequences_whose_outlines_agree_are_not_taken_for_one_contrast():
    t1, t2 = head(500, 350, 100, 1), head(250, 400, 900, 2)
    found = priorseg.register(t1, moved(t2, (6, -4, 2), 0))
    brain = Grid.of(t1).centre + np.random.default_rng(0).uniform(-30, 30, (200, 3))
    assert (found.status, found.contrast) == ("ok", "different")
    assert np.linalg.norm(found.deformation.moved(brain) - brain + np.array([6, -4, 2]), axis=1).mean() < 1


def with_agent(day):
    depth = np.linspace(150, 450, day.image.GetSize()[1])[:, None]
    return like(day.image, array(day.image) + depth * (array(day.labels) == BLADDER))


def test_an_organ_model_that_learned_contrast_agent_serves_a_day_without():
    model = priorseg.train_organ([with_agent(PLAN)], [PLAN.labels == PROSTATE])
    found = priorseg.segment_organ(TODAY.image, model)
    assert dice(array(found.labels) > 0, array(TODAY.labels) == PROSTATE) > 0.93


@pytest.mark.parametrize("in_plan", [True, False])
def test_contrast_agent_in_one_bladder_leaves_the_prostate_in_place(in_plan):
    pairs = (TODAY.image, PLAN.image), (TODAY.image, with_agent(PLAN)) if in_plan else (with_agent(TODAY), PLAN.image)
    without, with_it = (
        overlap(priorseg.register(*pair, **COARSE), PLAN.labels, TODAY.labels, PROSTATE) for pair in pairs
    )
    assert with_it > without - 0.02


def texture(seed, shape):
    random = np.random.default_rng(seed)
    return 50 + sum(sigma * ndimage.gaussian_filter(random.normal(size=shape), sigma) for sigma in (1.5, 3, 8))


def test_an_organ_slides_between_walls_that_stay_still():
    walls, organ = texture(0, (200, 160)), texture(1, (230, 160)) + 1
    between = np.abs(np.arange(160) - 80) < 45
    fixed, moving = (sitk.GetImageFromArray(np.where(between, organ[top : top + 200], walls)) for top in (12, 0))
    found = priorseg.register(fixed, moving)
    for column, slide in ((22, 0), (50, 12), (80, 12), (110, 12), (138, 0)):
        points = np.array([[column, row] for row in range(30, 170, 10)], float)
        assert np.abs(found.deformation.moved(points) - points - [0, slide]).mean() < 0.5
    assert found.least_jacobian > 0


def test_a_bladder_that_fills_beside_still_bones_is_not_torn_by_the_jumps():
    assert overlap(priorseg.register(TODAY.image, PLAN.image), PLAN.labels, TODAY.labels, BLADDER) > 0.9


def test_trust_is_low_where_the_images_do_not_match(tmp_path):
    values = texture(2, (160, 160))
    changed = values.copy()
    changed[20:60, 20:60] = texture(3, (40, 40))
    found = priorseg.register(sitk.GetImageFromArray(values), sitk.GetImageFromArray(changed))
    trust = array(found.trust)
    assert trust[30:50, 30:50].mean() < 0.6 < 0.85 < trust[80:140, 80:140].mean()
    found.save(tmp_path)
    np.testing.assert_allclose(array(priorseg.load_result(tmp_path).trust), trust, atol=1e-5)


@pytest.mark.parametrize(
    "wrong",
    [
        like(PLAN.image, array(PLAN.image)[::-1]),
        like(PLAN.image, array(PLAN.image)[:, ::-1]),
        sitk.GetImageFromArray(array(PLAN.image)),
        like(PLAN.image, texture(4, array(PLAN.image).shape)),
    ],
    ids=["slices reversed", "rows reversed", "header lost", "something else"],
)
def test_a_wrong_image_is_not_ok(wrong):
    assert priorseg.register(wrong, PLAN.image, **COARSE).status == "review"


def test_a_warped_ct_has_air_where_it_has_no_data_and_other_images_zero():
    lower = PLAN.image[:, :, :36]
    found = priorseg.register(PLAN.image, lower, regularization="rigid", **COARSE)
    assert (array(found.warped)[-1] == -1000).all()
    assert (array(found.warp(as_mr(lower)))[-1] == 0).all()


def test_a_pair_of_cts_is_saved_compactly_and_without_loss(tmp_path):
    fixed, moving = (sitk.Cast(day.image, sitk.sitkInt16) for day in (TODAY, PLAN))
    found = priorseg.register(fixed, moving, **COARSE)
    found.save(tmp_path)
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes["warped.nrrd"] < array(fixed).nbytes
    assert sizes["moving_to_fixed.h5"] == sizes["fixed_to_moving.h5"]
    assert found.round_trip_error < 0.1
    loaded = priorseg.load_result(tmp_path).warped
    assert loaded.GetPixelID() == found.warped.GetPixelID() == sitk.sitkFloat32
    assert np.array_equal(array(loaded), array(found.warped))


def test_an_organ_is_found_in_a_cone_beam():
    model = priorseg.train_organ([PLAN.image], [PLAN.labels == BLADDER])
    found = priorseg.segment_organ(as_cone_beam(TODAY.image), model)
    assert found.status == "ok"
    assert dice(array(found.labels) > 0, array(TODAY.labels) == BLADDER) > 0.8


def test_another_mans_cone_beam_is_not_ok_for_an_organ(shared):
    (ct, labels), (other, _) = (
        [sitk.ReadImage(shared / "data/pelvis" / man / name) for name in ("ct.nrrd", "labels.nrrd")]
        for man in ("002", "005")
    )
    model = priorseg.train_organ([ct], [labels == PROSTATE])
    assert priorseg.segment_organ(as_cone_beam(ct), model).status == "ok"
    assert "same patient" in " ".join(priorseg.segment_organ(as_cone_beam(other), model).reasons)


def test_the_real_cone_beam_gets_its_stomach_from_the_plan_by_either_method(shared):
    def read(name):
        folder = shared / "data/repeats/pancreas-cbct" / name
        return sitk.ReadImage(folder / "image.nrrd"), sitk.ReadImage(folder / "labels.nrrd") == 1

    (ct, drawn), (cone_beam, truth) = read("001-ct"), read("001-cbct1")
    assert overlap(priorseg.register(cone_beam, ct), drawn, truth, 1) > 0.7  # 0.57 as the headers align them
    found = priorseg.segment_organ(cone_beam, priorseg.train_organ([ct], [drawn]))
    assert dice(array(found.labels) > 0, array(truth) > 0) > 0.66
