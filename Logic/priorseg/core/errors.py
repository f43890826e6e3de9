"""The errors that users are meant to see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class PriorSegError(Exception):
    """A failure whose message is a sentence fit to show in place of a traceback."""


class InputError(PriorSegError, ValueError):
    """Unusable input. The message names the file or argument, the cause and the remedy."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put a file's name before any InputError of the block, which comes from code that sees only arrays."""
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def one_of[Choice: str](name: str, choices: Sequence[Choice], what: str) -> Choice:
    """`name`, if it is among the `choices`."""
    for choice in choices:
        if choice == name:
            return choice
    raise InputError(f"There is no {what} {name!r}; choose one of {', '.join(choices)}.")
