import numpy as np
import pytest
import slicer
import vtk
from scipy import ndimage
from vtkmodules.util.numpy_support import numpy_to_vtk

from priorseg.core.errors import Cancelled, InputError
from priorseg.core.grid import Grid
from priorseg.core.transforms import carried
from priorseg.io.images import read_transform
from priorseg.mrml.registration import register_nodes
from priorseg.mrml.results import STATUS
from priorseg.mrml.scene import add_node, links
from priorseg.mrml.space import fill_image, flipped
from priorseg.mrml.transforms import initial_transform
from priorseg.mrml.volumes import Placement


def texture(shape):
    """Smooth noise that fades out towards the edges, and the same moved by a smooth field (in voxels)."""
    fixed = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=shape), 2.0)
    at = np.indices(shape, float)
    long = np.array(shape) > 1
    fade = np.prod([np.sin(np.pi * (i + 0.5) / n) for i, n in zip(at, shape, strict=True)], 0)
    fixed = np.maximum(fixed / fixed.std() + 3, 0) * np.minimum(4 * fade, 1)
    shift = np.multiply.outer([1.5, -2.0, 2.5] * long, fade)
    return fixed.astype(np.float32), ndimage.map_coordinates(fixed, at + shift, order=3).astype(np.float32), shift


def pair(make, shape, parent=None):
    fixed, moving, shift = texture(shape)
    frame = make.matrix((15, -10, 20), (1.0, -1.2, 1.5), (-20, 20, -30))
    away = make.matrix(shift=(4, -3, 2)) @ frame
    if parent is not None:
        away = np.linalg.solve(slicer.util.arrayFromTransformMatrix(parent), away)
    nodes = make.volume(fixed, frame, "fixed"), make.volume(moving, away, "moving")
    nodes[1].SetAndObserveTransformNodeID(parent and parent.GetID())
    return *nodes, shift


def assert_carries_points(make, fixed, moving, shift, transform):
    moving.SetAndObserveTransformNodeID(transform.GetID())
    for share in (0.35, 0.5, 0.6):
        at = (np.array(shift.shape[1:]) * share).astype(int)
        truth = make.world(fixed, (at + shift[(slice(None), *at)])[::-1])
        assert make.world(moving, at[::-1]) == pytest.approx(truth, abs=0.7)


@pytest.mark.parametrize("shape", [(36, 44, 48), (1, 96, 112), (96, 1, 112)])
@pytest.mark.parametrize("with_parent", [False, True])
def test_the_transform_carries_points_and_reproduces_the_warped_volume(make, shape, with_parent):
    parent = make.linear(make.matrix((10, 20, 30), shift=(30, 0, 10))) if with_parent else None
    fixed, moving, shift = pair(make, shape, parent)
    transform = register_nodes(fixed, moving)
    assert transform.GetAttribute(STATUS) == "ok"
    assert moving.GetParentTransformNode() is parent
    assert_carries_points(make, fixed, moving, shift, transform)
    shown = make.shown(moving, fixed)
    warped = slicer.util.arrayFromVolume(links(transform)["warped"])
    inner = tuple(slice(4, -4) if n > 1 else slice(None) for n in shape)
    assert np.abs(shown - warped)[inner].max() < 0.02 * warped.max()


@pytest.mark.parametrize("shape", [(36, 44, 48), (1, 96, 112)])
def test_transforms_and_labels_survive_saving(make, reopen, shape):
    fixed, moving, _ = pair(make, shape)
    bright = slicer.util.arrayFromVolume(moving)
    labels = make.segmentation(moving, {"bright": bright > 2.5, "brighter": bright > 3.5})
    register_nodes(fixed, moving, labels_node=labels)
    reopen()
    fixed, moving, transform = map(slicer.util.getNode, ("fixed", "moving", "moving to fixed (elastic)"))
    for name, level in (("bright", 2.5), ("brighter", 3.5)):
        found, truth = make.mask(links(transform)["labels"], name, fixed), slicer.util.arrayFromVolume(fixed) > level
        assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.85
    middle = np.array(moving.GetImageData().GetDimensions()) // 2
    start = make.world(moving, middle)
    moving.SetAndObserveTransformNodeID(transform.GetID())
    back = links(transform)["inverse"].GetTransformToParent().TransformPoint(make.world(moving, middle))
    assert back == pytest.approx(start, abs=0.2)


def test_an_initial_transform_is_the_start(make):
    fixed, moving, shift = pair(make, (36, 44, 48))
    turn = make.matrix((0, 0, 150), shift=(200, 0, 0))
    moving.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(turn))
    transform = register_nodes(fixed, moving, initial_node=make.linear(np.linalg.inv(turn)))
    assert_carries_points(make, fixed, moving, shift, transform)


def test_cancelled_and_refused_runs_leave_the_scene_alone(make, scene):
    fixed, moving, _ = pair(make, (1, 96, 112))
    solid = make.volume(texture((20, 20, 20))[0])
    count = scene.GetNumberOfNodes()

    def cancel(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        register_nodes(fixed, moving, progress=cancel)
    with pytest.raises(InputError, match="2D and the moving one 3D"):
        register_nodes(fixed, solid, progress=lambda *_: None)
    assert scene.GetNumberOfNodes() == count


def warp_of(kind, rng):
    """One of Slicer's warps, of a few mm, about the images of `pair`."""
    if kind == "thin plate":
        warp, corners = vtk.vtkThinPlateSplineTransform(), 90.0 * np.indices((3, 3, 3)).reshape(3, -1).T - 90
        for setter, spread in ((warp.SetSourceLandmarks, 0), (warp.SetTargetLandmarks, 3)):
            points = vtk.vtkPoints()
            points.SetData(numpy_to_vtk(corners + rng.normal(0, spread, corners.shape), deep=True))
            setter(points)
        warp.SetBasisToR()
        return warp
    image = vtk.vtkImageData()
    fill_image(image, ndimage.gaussian_filter(rng.normal(0, 20, (12, 13, 14, 3)), (1, 1, 1, 0)))
    image.SetSpacing(30, 32, 34)
    image.SetOrigin(-200, -190, -180)
    turn = vtk.vtkTransform()
    turn.RotateZ(10)
    warp = slicer.vtkOrientedGridTransform() if kind == "grid" else slicer.vtkOrientedBSplineTransform()
    (warp.SetDisplacementGridData if kind == "grid" else warp.SetCoefficientData)(image)
    warp.SetGridDirectionMatrix(turn.GetMatrix())
    return warp


@pytest.mark.parametrize("ending", ["h5", "tfm"])
@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("kind", ["thin plate", "grid", "B-spline"])
def test_a_start_moves_points_as_slicer_does_from_its_node_and_from_its_file(make, tmp_path, kind, inverted, ending):
    rng = np.random.default_rng(0)
    chain = vtk.vtkGeneralTransform()
    chain.Concatenate(warp_of(kind, rng))
    chain.Concatenate(slicer.util.vtkMatrixFromArray(make.matrix((5, 10, -20), shift=(8, -5, 3))))
    node = add_node("vtkMRMLTransformNode", "start")
    (node.SetAndObserveTransformToParent if inverted else node.SetAndObserveTransformFromParent)(chain)
    storage = slicer.vtkMRMLTransformStorageNode()
    storage.SetFileName(str(tmp_path / f"start.{ending}"))
    assert storage.WriteData(node)
    place = Placement(Grid.upright((16, 18, 20), 3.0, -25.0))
    points = place.grid.to_world(rng.random((50, 3)) * 15)
    expected = flipped(carried(flipped(points), node.GetTransformFromParent()))
    own = initial_transform(node, place, place, vtk.vtkGeneralTransform())
    for found in (own, read_transform(storage.GetFileName(), place.grid)):
        assert np.abs([found.TransformPoint(point) for point in points.tolist()] - expected).max() < 0.3


@pytest.mark.parametrize("shape", [(36, 44, 48), (1, 96, 112)])
def test_an_earlier_registration_is_a_start(make, shape):
    fixed, moving, shift = pair(make, shape)
    transform = register_nodes(fixed, moving, initial_node=register_nodes(fixed, moving))
    assert_carries_points(make, fixed, moving, shift, transform)
