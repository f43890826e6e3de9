"""The two modules' Logic classes on slicer-core, which has Slicer's nodes but neither Qt nor an application."""

import importlib
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import slicer
import vtk

import priorseg

MODULES = ("RegionalAppearanceSeg", "MorphonSDMRegistration")


@contextmanager
def windowless_slicer():
    """Yield an empty `scene`, and the Logic objects `organs` and `morphon` of the checkout that priorseg is from."""
    checkout = Path(priorseg.__file__).parents[2]
    bases = {f"ScriptedLoadableModule{part}": type(part, (), {}) for part in ("", "Logic", "Widget", "Test")}
    stand_ins = {"qt": mock.MagicMock(), "slicer.ScriptedLoadableModule": SimpleNamespace(**bases)}
    with ExitStack() as stack:
        scene, logics = scene_and_logics(stack.enter_context(tempfile.TemporaryDirectory()))
        application = {
            "mrmlScene": scene,
            "modules": as_modules(logics),
            "app": SimpleNamespace(**dict.fromkeys(("layoutManager", "pauseRender", "resumeRender"), lambda: None)),
        }
        stack.enter_context(mock.patch.multiple(slicer, create=True, **application))
        stack.enter_context(mock.patch.object(sys, "path", [*(str(checkout / name) for name in MODULES), *sys.path]))
        sys.modules.update(stand_ins)
        for name in stand_ins:
            stack.callback(sys.modules.pop, name)
        stack.callback(scene.Clear, False)
        organs, morphon = (getattr(importlib.import_module(name), f"{name}Logic")() for name in MODULES)
        yield SimpleNamespace(scene=scene, organs=organs, morphon=morphon)


def as_modules(logics):
    """What `slicer.modules` is in the application, where slicer.util looks the logics up."""
    return SimpleNamespace(**{n.lower(): SimpleNamespace(logic=lambda g=g: g) for n, g in logics.items()})


def scene_and_logics(cache_folder):
    scene, cache, files = slicer.vtkMRMLScene(), slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(cache_folder)
    files.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(files)
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    logics = {
        "Colors": slicer.vtkSlicerColorLogic(),
        "Volumes": slicer.vtkSlicerVolumesLogic(),
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        "Markups": slicer.vtkSlicerMarkupsLogic(),
        "Models": slicer.vtkSlicerModelsLogic(),
    }
    vtk.vtkObject.GlobalWarningDisplayOff()  # slicer-core lacks the colour files that the logics look for
    for name, logic in logics.items():
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
    application.SetColorLogic(logics["Colors"])
    vtk.vtkObject.GlobalWarningDisplayOn()
    return scene, logics | {"Application": application}
