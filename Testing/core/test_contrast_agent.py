import numpy as np
import pytest

from priorseg.core.contrast_agent import without_contrast_agent
from priorseg.core.grid import Grid
from priorseg.core.image import Image

GRID = Grid.upright((50, 50, 60), 1.5, [-40, -37, -37])
POOL = np.linalg.norm(GRID.positions(), axis=-1) < 25
BONE = GRID.positions()[..., 0] > 24


def ct(urine):
    return Image(np.select([BONE, POOL], [400, urine], -90)[None].astype(np.float32), GRID, kind="ct")


def test_a_pool_is_drained_and_the_equally_bright_bone_that_it_touches_is_kept():
    drained = without_contrast_agent(ct(400), ct(10), np.eye(4)).values
    assert (drained[BONE] == 400).all()
    assert np.mean(np.abs(drained[POOL & ~BONE] - 10) <= 30) > 0.99


def test_a_pool_that_both_have_is_kept():
    np.testing.assert_array_equal(without_contrast_agent(ct(400), ct(300), np.eye(4)).values, ct(400).values)


@pytest.mark.parametrize(("radius", "shift"), [(10, 16), (22, 25)], ids=["a shaft", "a femoral head"])
def test_a_bone_that_the_rough_alignment_misses_is_kept(radius, shift):
    grid = Grid.upright((60, 60, 90), 2.0, [-90, -60, -60])
    squash = [1, 1, radius > 15]

    def bone(at):
        inside = np.linalg.norm((grid.positions() - [at, 0, 0]) * squash, axis=-1) < radius
        return Image(np.where(inside, 350, 40)[None].astype(np.float32), grid, kind="ct")

    np.testing.assert_array_equal(without_contrast_agent(bone(0), bone(shift), np.eye(4)).values, bone(0).values)
