"""A tab of a module. Its selectors, its buttons and the views are derived from the selection at every refresh."""

from collections.abc import Callable, Sequence
from typing import Any

import qt
from slicer.util import VTKObservationMixin

from priorseg.core.progress import Progress
from priorseg.gui.parts import ask_save_path, list_only, scroll_to
from priorseg.gui.runner import Message
from priorseg.gui.screen import backgrounds
from priorseg.mrml.cases import input_volumes
from priorseg.mrml.scene import OUTPUT, Node, nodes_of
from priorseg.mrml.stored_models import MODEL_KIND, load_model_node, save_model_node

MODEL_FILES = "PriorSeg models (*.priorseg);;All files (*)"
_NARROWEST = 380  # pixels; a label that has not been shown yet has no width
_PROBLEM_STYLE = "color: #d9531e; font-weight: bold;"


class Panel(VTKObservationMixin):
    """Subclasses declare their buttons with `action`, and extend the steps of a refresh.

    Those are `select`, `settle`, `refresh` and, for the open tab, `present`. Observers end with the scene.
    """

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self.widget = widget
        self.ui = widget.ui
        self.logic = widget.logic
        self._updates: list[Callable[[], None]] = []
        self._hints: set[str] = set()
        self._owned_hints: set[str] = set()  # those that also give their button's reason
        self._settled: object = None

    @property
    def parameters(self) -> Any:
        return self.widget.parameters

    def action(
        self, name: str, job: Callable[[Progress], str | None], missing: Callable[[], str] = str, hint: str = ""
    ) -> None:
        """Let `<name>Button` run `job`, unless `missing` gives a reason not to.

        That reason, or else the job's outcome, shows in `<name>Hint`. A lesser button reports in the `hint` of another
        action, and gives its reason as a tool tip.
        """
        button = getattr(self.ui, f"{name}Button")
        button.clicked.connect(lambda: None if missing() else self.run(job, hint or name))
        self._hints.add(hint or name)
        if not hint:
            self._owned_hints.add(name)
        tip = button.toolTip

        def update() -> None:
            reason = missing()
            button.enabled = not reason
            button.toolTip = reason or tip
            if not hint:
                self.show_message(name, reason)

        self._updates.append(update)

    def sample_action(self, name: str, job: Callable[[Progress], str | None]) -> None:
        """An action that is offered only until the scene has images."""
        self.action(name, job)
        self._updates.append(lambda: getattr(self.ui, f"{name}Button").setVisible(not input_volumes()))

    def run(self, job: Callable[[Progress], str | None], hint: str) -> None:
        self.widget.runner.run(job, lambda message: self.widget.told.update({hint: message}))

    def say(self, hint: str, text: str) -> None:
        self.widget.told[hint] = Message(text)
        self.widget.refreshSoon()

    def model_buttons(self, name: str, kind: str, hint: str) -> None:
        """Let `<name>LoadButton` and `<name>SaveButton` load and save the model of this parameter."""

        def load(progress: Progress) -> None:
            if path := qt.QFileDialog.getOpenFileName(self.widget.parent, "Load a model", "", MODEL_FILES):
                setattr(self.parameters, name, load_model_node(path, kind, progress))

        def save(_: Progress) -> str | None:
            node = getattr(self.parameters, name)
            if path := ask_save_path(self.widget.parent, "Save the model", node.GetName(), ".priorseg"):
                save_model_node(node, path)
            return path and f"Saved {path}."

        self.action(f"{name}Load", load, hint=hint)
        self.action(f"{name}Save", save, lambda: "" if getattr(self.parameters, name) else "Choose a model.", hint)

    def changed(self, name: str) -> bool:
        """Whether a selector's node differs from that at the last refresh; opening a scene is no change.

        A selector's own signals cannot tell a user's choice from the restoring of a scene.
        """
        return self.widget.before[name] is not getattr(self.parameters, name)

    def offer(self, name: str, candidates: Sequence[Node], default: Node = None) -> None:
        """Let a selector list only these nodes. If it holds none of them, it gets the default."""
        selector = self.widget.selectors[name]
        chosen = getattr(self.parameters, name)
        if chosen not in candidates:
            chosen = default
        selector.blockSignals(True)
        list_only(selector, candidates)
        selector.setCurrentNode(chosen)
        if selector.currentNode() is not chosen:  # it goes by its list's cursor, which strays when rows are hidden
            selector.setCurrentNode(None)
            selector.setCurrentNode(chosen)
        selector.blockSignals(False)
        if chosen is not getattr(self.parameters, name):
            setattr(self.parameters, name, chosen)

    def offer_with(self, leader: str, name: str, candidates: Sequence[Node], default: Node = None) -> None:
        """`offer` what goes with the node of `leader`. A choice that was made for its last node is dropped."""
        if self.changed(leader) and not (self.changed(name) and getattr(self.parameters, name)):
            setattr(self.parameters, name, default)
        self.offer(name, candidates)

    def offer_scan(self, name: str, candidates: Sequence[Node], brought_in: Sequence[Node]) -> None:
        """`offer` the scans. One that the user has just loaded, or put into a view, becomes the selected one."""
        fitting = [node for node in brought_in if node in candidates]
        if fitting and not self.changed(name):
            setattr(self.parameters, name, fitting[0])
        # When a view's volume is deleted, Slicer shows the next in its list, which may be another job's output.
        loaded = [node for node in candidates if not node.GetAttribute(OUTPUT)]
        shown = [node for node in backgrounds().values() if node in loaded]
        self.offer(name, candidates, next(iter([*shown, *loaded[-1:]]), None))

    def offer_model(self, name: str, kind: str, *, required: bool = True, without: Node = None) -> None:
        texts = nodes_of("vtkMRMLTextNode")
        models = [node for node in texts if node.GetAttribute(MODEL_KIND) == kind and node is not without]
        self.offer(name, models, models[-1] if models and required else None)

    def show_message(self, hint: str, reason: str = "") -> None:
        last = self.widget.messages.get(hint, Message())
        write(getattr(self.ui, f"{hint}Hint"), Message(f"{last.text} {reason}".strip(), last.is_problem))

    def reveal(self, hint: str) -> None:
        """Under the last button of a full panel, a message would go unseen."""
        scroll_to(getattr(self.ui, f"{hint}Hint"))

    def selection(self) -> object:
        """What the buttons' outcomes were about."""
        return None

    def select(self, brought_in: Sequence[Node]) -> None:
        """Say what each selector offers."""

    def settle(self) -> None:
        """Drop what was said about another selection."""
        if (selection := self.selection()) != self._settled:
            self._settled = selection
            self.leave()
            for hint in self._hints:
                self.widget.messages.pop(hint, None)

    def refresh(self) -> None:
        for hint in self._hints - self._owned_hints:
            self.show_message(hint)
        for update in self._updates:
            update()

    def present(self) -> None:
        """Put the selection into the views."""

    def leave(self) -> None:
        """Stop waiting for clicks in the views, which are about to show something else."""

    def forget(self) -> None:
        """Drop what belonged to the scene that is being closed."""
        self._settled = None
        self.leave()
        self.removeObservers()


def write(label: Any, message: Message) -> None:
    label.textFormat = qt.Qt.PlainText  # names of nodes and files are not markup
    # Or a long message widens the panel, and may push the views off the screen.
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)
    label.wordWrap = True  # which also gives the new policy its height by width
    label.text = message.text
    label.styleSheet = _PROBLEM_STYLE if message.is_problem else ""
    label.visible = bool(message.text)
    # A crowded panel would squeeze a label of several lines to one, and draw its text over the next widget.
    label.minimumHeight = 0
    label.minimumHeight = max(label.heightForWidth(max(label.width, _NARROWEST)), 0) if message.text else 0
