"""The exceptions for `tune`'s exit codes and for a library's statuses."""


class HoneError(Exception):
    """The base class of Hone's exceptions."""


class CheckError(HoneError):
    """A check failed, such as that of a library's output: exit code 1."""


class UserError(HoneError):
    """An option or a file is invalid, or exceeds a limit: exit code 2."""


class SetupError(HoneError):
    """The environment failed, as with a missing tool, a lost device or a full disk: exit code 3."""


class StatusError(HoneError):
    """A function of the library returned a status other than 0."""


class ShapeError(HoneError, ValueError):
    """The model cannot take an input's shape."""
