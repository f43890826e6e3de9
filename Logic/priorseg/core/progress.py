"""Progress reporting for long calls."""

from collections.abc import Callable, Iterator, Sequence

type Progress = Callable[[float, str], None]
"""Called with the fraction done, 0 to 1, and what is being done. It may raise to cancel."""


def part(progress: Progress | None, start: float = 0.0, end: float = 1.0) -> Progress:
    """Return a callback whose 0 to 1 covers `start` to `end` of `progress`; it does nothing for None."""

    def report(fraction: float, message: str) -> None:
        if progress is not None:
            progress(start + fraction * (end - start), message)

    return report


def tracked[Item](items: Sequence[Item], progress: Progress | None, message: str) -> Iterator[Item]:
    """Yield the items, reporting before each."""
    report = part(progress)
    for done in range(len(items)):
        report(done / len(items), f"{message} ({done + 1} of {len(items)})")
        yield items[done]
