"""The errors that users are meant to see."""


class PriorSegError(Exception):
    """A failure whose message is a sentence fit to show in place of a traceback."""


class InputError(PriorSegError, ValueError):
    """Unusable input. The message names the file or argument, the cause and the remedy."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""
