"""A tab that runs a job on the selected scan, and shows that scan's result."""

from collections.abc import Callable

from priorseg.core.progress import Progress
from priorseg.gui.panel import Panel, write
from priorseg.gui.runner import Message
from priorseg.mrml.results import all_results, is_result_for, parts_of, prefer, verdict
from priorseg.mrml.scene import Node, patient_of
from priorseg.mrml.segments import segment_sizes, size_unit

_MOST_SIZES = 8


class ResultPanel(Panel):
    """`result` is worked out from the selection each time it is asked for, so nothing can act on another scan's.

    A subclass names its `job`, the parameters that are that job's `inputs`, and the parameter that holds the choice
    among their results. That `name` also begins those of the widgets `Group`, `Selector`, `Answer`, `Doubts`
    and `Label`.
    """

    job: str
    inputs: tuple[str, ...]
    name: str

    @property
    def chosen_inputs(self) -> list[Node]:
        return [getattr(self.parameters, name) for name in self.inputs]

    def fits(self, node: Node) -> bool:
        """Whether this is a result of the selection."""
        return is_result_for(node, self.job, *self.chosen_inputs)

    @property
    def results(self) -> list[Node]:
        return list(filter(self.fits, all_results(self.job)))

    @property
    def result(self) -> Node:
        chosen = getattr(self.parameters, self.name)
        return chosen if self.fits(chosen) else next(reversed(self.results), None)

    @property
    def scans(self) -> list[Node]:
        """The volumes that the result is drawn on."""
        return self.chosen_inputs[:1]

    def result_action(
        self, name: str, job: Callable[[Progress], str | None], hint: str = "", missing: Callable[[], str] = str
    ) -> None:
        """An `action` that needs the result."""
        self.action(name, job, lambda: missing() if self.result else "This scan has no result yet.", hint)

    def selection(self) -> object:
        return self.chosen_inputs, self.result

    def settle(self) -> None:
        self.offer(self.name, self.results, self.result)
        if result := self.result:
            prefer(result)  # so that it is this one that comes back with the scan
        super().settle()

    def refresh(self) -> None:
        result = self.result
        parts = ("Group", "Answer", "Doubts", "Label")
        group, answer, warning, label = (getattr(self.ui, f"{self.name}{part}") for part in parts)
        group.visible = result is not None
        patient = patient_of(self.scans[0]) if result else ""
        group.title = f"Result for {patient}".replace("&", "&&") if patient else "Result"
        write(answer, Message(self.answer() if result else ""))
        doubts, remarks = verdict(result) if result else ("", "")
        write(warning, Message(doubts, is_problem=True))
        write(label, Message(remarks))
        super().refresh()

    def answer(self) -> str:
        """What the user came for. By default, the segments' sizes with any corrections."""
        sizes, unit = segment_sizes(self.result), size_unit(self.result)
        listed = ", ".join(f"{name} {size:.1f} {unit}" for name, size in sizes[:_MOST_SIZES])
        return listed + (f", and {len(sizes) - _MOST_SIZES} more" if sizes[_MOST_SIZES:] else "")

    def subject(self) -> object:
        """All that `show` depends on."""
        result = self.result
        return self.job, self.chosen_inputs, result and parts_of(result)

    def present(self) -> None:
        self.widget.screen.present(self.subject(), self.scans, self.show)

    def show(self) -> None:
        """Put the scan into the views, with its result if it has one."""
        raise NotImplementedError
