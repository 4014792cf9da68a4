"""The exceptions that sdtvm raises. Each message names the cause and the remedy."""

MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, RecursionError)
"""What reading JSON raises, when that is broken, nests too deeply, or is not of the expected form."""


class Error(Exception):
    """The base of every error that sdtvm raises."""


class InputError(Error, ValueError):
    """An argument has the right type and a wrong value: a shape, an index, a name, a file."""


class InputTypeError(InputError, TypeError):
    """An argument has the wrong type or dtype."""


class Refusal(InputError):
    """A strategy, a format or a plan does not fit the task. The message gives the numbers."""


class CompileError(Error):
    """A plan could not be turned into machine code."""


class DeviceError(Error):
    """The GPU is missing, out of memory or has failed."""


class OutOfMemory(DeviceError, MemoryError):
    """An allocation failed. Nothing is harmed, and the call may be repeated once there is room."""


class TuningError(Error):
    """A tuning session has no correct candidate to offer."""
