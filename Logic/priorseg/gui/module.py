"""What both modules' classes have in common. Slicer imports this at start-up, so it loads no numerical library."""

import sys
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleWidget,
)
from slicer.util import VTKObservationMixin

from priorseg.core.errors import Cancelled
from priorseg.core.progress import Progress
from priorseg.gui.layout import register_layouts
from priorseg.gui.runner import Message, Runner

RESEARCH_USE = "<p>For research use; not a medical device. A person must review every result.</p>"


class _LazyPackage:
    """`priorseg.mrml`, whose modules load when they are first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # introspection, such as the console's
            raise AttributeError(name)
        return import_module(f"priorseg.mrml.{name}")


if TYPE_CHECKING:
    from priorseg import mrml as mrml
    from priorseg.mrml import cases, priority, stored_models  # noqa: F401  mypy knows only the imported modules
else:
    mrml = _LazyPackage()


class Module(ScriptedLoadableModule):
    """A module of the extension with one generated sample in Sample Data."""

    def __init__(self, parent: Any, sample_name: str, add_sample: Callable[[], Any]) -> None:
        super().__init__(parent)
        parent.categories = ["Segmentation"]
        parent.contributors = ["The PriorSeg contributors"]
        parent.dependencies = ["Segmentations", "Markups", "Tables", "Plots", "Texts"]
        slicer.app.connect("startupCompleted()", lambda: self._on_startup(sample_name, add_sample))

    def _on_startup(self, name: str, add_sample: Callable[[], Any]) -> None:
        register_layouts()
        if not hasattr(slicer.modules, "sampledata"):
            return
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="PriorSeg",
            sampleName=name,
            nodeNames=name,
            uris="",
            fileNames="",
            customDownloader=lambda _source: add_sample(),
            thumbnailFileName=self.resourcePath(f"Icons/{self.moduleName}.png"),
        )


class ModuleLogic(ScriptedLoadableModuleLogic):
    """The methods that both modules' Logic classes have."""

    def outputs(self, resultNode: Any) -> dict[str, Any]:
        """The other nodes that belong to a result, by role."""
        return mrml.scene.links(resultNode)

    def storeModel(self, model: Any, name: str, progress: Progress | None = None) -> Any:
        """Put a model into a node, where the window offers it and from where it is saved with the scene."""
        return mrml.stored_models.store_model(model, name, progress)

    def saveModel(self, modelNode: Any, path: str | PathLike[str]) -> None:
        mrml.stored_models.save_model_node(modelNode, path)


class ModuleWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """Loads the module's .ui file, and keeps its widgets bound to the parameter node as scenes come and go."""

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)
        self.parameters: Any = None
        self.panels: list[Any] = []
        self.messages: dict[str, Message] = {}  # the last outcome of each button, by the name of its hint
        self.told: dict[str, Message] = {}  # outcomes that are newer than the last refresh
        self.before: dict[str, Any] = {}  # the selectors' nodes at the last refresh, by parameter
        self._binding: int | None = None
        self._watched: list[Any] = []
        self._watcher = VTKObservationMixin()
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        super().setup()
        from priorseg.gui.screen import screen

        mrml.priority.restore_priority()
        self.screen = screen
        self.logic = getattr(sys.modules[self.moduleName], f"{self.moduleName}Logic")()
        self.form = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.form.setMRMLScene(slicer.mrmlScene)
        self.ui = slicer.util.childWidgetVariables(self.form)
        self.runner = Runner(self.form, self.refreshSoon)
        self.layout.addWidget(self.runner.bar)
        self.layout.addWidget(self.form)
        # Many changes in a row cost one refresh.
        self._timer = qt.QTimer(self.form)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.refresh)
        self._bound = {widget.property("SlicerParameterName"): widget for widget in vars(self.ui).values()}
        del self._bound[None]
        self.selectors = {name: one for name, one in self._bound.items() if one.inherits("qMRMLNodeComboBox")}
        self.panels = self.createPanels()
        self.ui.tabs.currentChanged.connect(self.refreshSoon)
        scene = slicer.mrmlScene
        for event in (scene.StartCloseEvent, scene.StartImportEvent):
            self.addObserver(scene, event, self._release)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            self.addObserver(scene, event, self.refreshSoon)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._deselect, priority=100.0)
        self._bind()

    def createPanels(self) -> list[Any]:
        """One for each tab, in their order."""
        raise NotImplementedError

    def enter(self) -> None:
        from priorseg.gui.data_trees import empty_hidden_trees

        empty_hidden_trees()
        self.refresh()
        self.refreshSoon()

    def exit(self) -> None:
        for panel in self.panels:
            panel.leave()

    def cleanup(self) -> None:
        self._release()
        self._timer.stop()
        self.removeObservers()

    def onReload(self) -> None:
        """Reload the package and the panels too, not just the module's file."""
        ours = [name for name in sys.modules if name.partition(".")[0] in ("priorseg", f"{self.moduleName}Lib")]
        for name in ours:
            if name != Cancelled.__module__:  # the other module's window must still know the errors
                del sys.modules[name]
        super().onReload()

    def refreshSoon(self, *_: object) -> None:
        self._timer.start(0)

    def refresh(self) -> None:
        """Derive every tab from the selection, and the views from the open tab."""
        if slicer.mrmlScene.IsBatchProcessing():
            return
        if self.screen.busy:  # a change of layout runs the event loop
            self.refreshSoon()
            return
        self._watch()
        if self.parent.isEntered and not self.runner.busy:
            self._derive()
        self.screen.hide_strays()

    def _derive(self) -> None:
        self._bind()
        self.before = self.before or self._selected()
        current = self.panels[self.ui.tabs.currentIndex]
        for panel in self.panels:
            panel.select(self.screen.brought_in() if panel is current else [])
            panel.settle()
        self.messages |= self.told
        answered = [hint for hint, message in self.told.items() if message.text]
        self.told.clear()
        for panel in self.panels:
            panel.refresh()
            if panel is not current:
                panel.leave()
        current.present()
        for hint in answered:
            current.reveal(hint)
        self.before = self._selected()

    def _selected(self) -> dict[str, Any]:
        return {name: getattr(self.parameters, name) for name in self.selectors}

    def _watch(self) -> None:
        """Refresh when a view gets another volume, or a volume another name or content."""
        nodes = mrml.scene.nodes_of("vtkMRMLSliceCompositeNode") + mrml.cases.input_volumes()
        if nodes != self._watched:
            self._watched = nodes
            self._watcher.removeObservers()
            for node in nodes:
                for event in ("ModifiedEvent", slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent):
                    self._watcher.addObserver(node, event, self.refreshSoon)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _deselect(self, _scene: Any, _event: str, node: Any) -> None:
        """A selector would move on to the next node in its list, which may be another patient's."""
        for name in self.selectors if self._binding is not None else ():
            if getattr(self.parameters, name) is node:
                setattr(self.parameters, name, None)

    def _bind(self) -> None:
        if self._binding is None:
            self.parameters = self.logic.getParameterNode()
            self._binding = self.parameters.connectParametersToGui(self._bound)
            self.addObserver(self.parameters.parameterNode, "ModifiedEvent", self.refreshSoon)

    def _release(self, *_: object) -> None:
        self.runner.cancel()
        if self._binding is not None:
            self.parameters.disconnectGui(self._binding)
            self.removeObserver(self.parameters.parameterNode, "ModifiedEvent", self.refreshSoon)
            self._binding = None
        for selector in self.selectors.values():
            selector.sortFilterProxyModel().hiddenNodeIDs = []  # the next scene uses the same IDs
        for state in (self.messages, self.told, self.before, self._watched):
            state.clear()
        self._watcher.removeObservers()
        self.screen.forget()
        for panel in self.panels:
            panel.forget()
