"""What the package raises."""


class Error(RuntimeError):
    """A failure, with its cause and cure."""


class BadInput(Error, ValueError):
    """An argument or a file is wrong. Nothing was changed."""


class GpuUnusable(Error):
    """There is no usable GPU, driver or toolkit."""


class Interrupted(Error):
    """The command was stopped by Ctrl-C. Its trials so far are stored."""


class GuessWarning(UserWarning):
    """A problem was never tuned on this GPU, so its kernel is a guess."""


def error_for(status: int, message: str) -> Error:
    """The exception for a status of the library, or an exit code of the command."""
    return {2: BadInput, 3: GpuUnusable, 130: Interrupted}.get(status, Error)(message)
