"""A stand-in for the person at the window.

With PRIORSEG_SCREENSHOTS set to a folder, it saves pictures of the window there.
"""

import os
import time
from itertools import pairwise
from pathlib import Path

import ctk
import qt
import slicer


class User:
    """Works a module's real widgets."""

    def __init__(self, module):
        self.module = module
        slicer.util.selectModule(module)
        self.widget = slicer.util.getModuleWidget(module)
        self.ui, self.logic = self.widget.ui, self.widget.logic
        self.wait()

    @property
    def parameters(self):
        return self.widget.parameters

    def wait(self, seconds=0.05):
        end = time.monotonic() + seconds
        while True:
            slicer.app.processEvents()
            if time.monotonic() > end:
                break
            time.sleep(0.005)
        slicer.app.processEvents()

    def tab(self, name):
        self.ui.tabs.setCurrentWidget(getattr(self.ui, f"{name}Tab"))
        self.wait()

    def unfold(self, name):
        getattr(self.ui, f"{name}Group").collapsed = False
        self.wait()

    def choose(self, name, node):
        self.wait()
        selector = getattr(self.ui, f"{name}Selector")
        selector.setCurrentNode(node)
        assert selector.currentNode() is node, f"{name} does not offer the node"
        self.wait()

    def offered(self, name):
        selector = getattr(self.ui, f"{name}Selector")
        return [selector.nodeFromIndex(n) for n in range(selector.nodeCount())]

    def press(self, name, meanwhile=None):
        """Click a button that a user could click. `meanwhile` is called once its job shows progress.

        Returns the seconds until the views were drawn again, and the longest time that the window was held.
        """
        button = getattr(self.ui, f"{name}Button") if isinstance(name, str) else name
        self.wait()
        assert button.visible and button.enabled, f"{button.text} cannot be pressed: {button.toolTip}"
        ticks, pending = [time.monotonic()], [meanwhile] * (meanwhile is not None)

        def tick():
            if pending and self.widget.runner.bar.visible:
                pending.pop()()
            ticks.append(time.monotonic())

        timer = qt.QTimer()
        timer.timeout.connect(tick)
        timer.start(5)
        button.click()
        slicer.app.processEvents()
        seconds = time.monotonic() - ticks[0]
        self.wait()  # whatever the job put off holds the window too
        timer.stop()
        ticks.append(time.monotonic())
        assert not pending, "the job showed no progress"
        stall = max(b - a for a, b in pairwise(ticks))
        said = [message.text for message in self.widget.messages.values() if message.is_problem]
        print(f"'{button.text}' held the window for at most {stall:.2f} s.", *said)
        return seconds, stall

    def key(self, name):
        """Press and release a key, such as "A" or "Space", and wait until the next would be heard."""
        window = slicer.util.mainWindow()
        slicer.app.setActiveWindow(window)  # Xvfb has no window manager to do that
        for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
            event = qt.QKeyEvent(kind, getattr(qt.Qt, f"Key_{name}"), qt.Qt.NoModifier, name.lower() * (len(name) == 1))
            slicer.app.sendEvent(slicer.app.focusWidget() or window, event)
        self.wait_until_heard()

    def wait_until_heard(self):
        self.wait(0)
        while self.widget.panels[0].deaf:
            self.wait(0.005)

    def cancel(self):
        self.widget.runner.cancel_button.click()

    def press_and_cancel(self, name):
        """Cancel the job that a button starts; the scene must be as it was."""
        before = self.nodes()
        self.press(name, meanwhile=self.cancel)
        assert self.nodes() == before

    def answer(self, *paths, then=None):
        """Choose these files in the next file dialog, and `then` in the one after it."""

        def fill():
            dialog = slicer.app.activeModalWidget()
            if dialog is None:
                qt.QTimer.singleShot(20, fill)
                return
            dialog.setDirectory(str(Path(paths[0]).resolve().parent))
            names = [Path(path).name for path in paths]
            dialog.findChild("QLineEdit", "fileNameEdit").text = (
                " ".join(f'"{n}"' for n in names) if names[1:] else names[0]
            )
            dialog.accept()
            if then:
                self.answer(then)

        qt.QTimer.singleShot(20, fill)

    def hint(self, name):
        return getattr(self.ui, f"{name}Hint").text

    def click_at(self, view_name, point):
        """Click with the mouse on a RAS point in a slice view."""
        widget = slicer.app.layoutManager().sliceWidget(view_name)
        widget.mrmlSliceNode().JumpSliceByOffsetting(*point)
        self.wait()
        x, y, _ = widget.sliceView().convertRASToXYZ(list(map(float, point)))
        interactor = widget.sliceView().interactor()
        interactor.SetEventPosition(round(x), round(y))
        interactor.MouseMoveEvent()
        interactor.LeftButtonPressEvent()
        interactor.LeftButtonReleaseEvent()
        self.wait()

    def reopen(self):
        """Save the scene as a bundle, close it and open it again."""
        assert slicer.util.saveScene(str(Path("scene 1.mrb").resolve()))
        slicer.mrmlScene.Clear()
        self.wait()
        slicer.util.loadScene(str(Path("scene 1.mrb").resolve()))
        self.wait()

    def nodes(self):
        return {node.GetID() for node in slicer.util.getNodesByClass("vtkMRMLStorableNode")}

    def screenshot(self, name):
        if folder := os.environ.get("PRIORSEG_SCREENSHOTS"):
            self.wait(0.3)
            slicer.util.forceRenderAllViews()
            ctk.ctkWidgetsUtils.grabWidget(slicer.util.mainWindow()).save(str(Path(folder, f"{name}.png")))
