"""Reason codes, the errors that a user can fix, and the attribution of internal errors."""

import re
import traceback
from enum import StrEnum, auto


class ReasonCode(StrEnum):
    """Why an input or a person has no verdict. Programs match these codes, and never the sentence beside them."""

    # The input could not be read.
    NOT_FOUND = auto()
    INACCESSIBLE = auto()
    UNSUPPORTED_FORMAT = auto()
    CORRUPT = auto()
    LIMIT_EXCEEDED = auto()
    NO_MEDIA = auto()
    INTERNAL_ERROR = auto()
    # It was read, but holds nothing to classify.
    NO_FACE = auto()
    EMPTY_RANGE = auto()
    TOO_SMALL = auto()
    TOO_BLURRED = auto()
    TOO_BRIEF = auto()
    # It was scored, but the scores support no verdict.
    INCOMPLETE = auto()
    NO_THRESHOLD = auto()
    # A scan stopped before it reached the input.
    PENDING = auto()


class InputError(ValueError):
    """An error that the user can fix. The message names the cause and the fix, and is printed without a traceback."""


class UnreadableError(InputError):
    """A media file that cannot be decoded. A run over many files records the error and continues."""

    def __init__(self, message: str, code: ReasonCode = ReasonCode.CORRUPT) -> None:
        super().__init__(message)
        self.code = code


class CorruptWeightsError(InputError):
    """A weights file that cannot be parsed."""

    def __init__(self, path: object) -> None:
        super().__init__(f'{path} is truncated, or is not a weights file. Copy it again.')


class ConversionError(InputError):
    """A model that cannot be converted to ONNX."""


class JobTimeoutError(InputError):
    """A job exceeded its timeout."""


class JobCancelledError(InputError):
    """The caller cancelled the job before it finished."""


class GpuMemoryError(InputError):
    """The GPU is out of memory."""


class InternalError(RuntimeError):
    """Raised at the end of a run that continued past internal errors. See `format_internal_error`."""


def format_internal_error(error: BaseException) -> str:
    """Return the user-facing message for an exception that the input did not cause."""
    return (
        'mmram failed through a fault of its own, and not of your input '
        f'({type(error).__name__}: {get_first_line(error):.200}). Please report it.'
    )


def was_raised_in(error: BaseException, pattern: str) -> bool:
    """Return whether the traceback of ``error`` has a frame whose 'module.function' matches the regex ``pattern``.

    A parser may raise any built-in exception on a corrupt file, so the traceback says more than the type. An invalid
    call from mmram fails before it enters the parser.
    """
    return not isinstance(error, MemoryError | ImportError) and any(
        re.match(pattern, f'{frame.f_globals.get("__name__")}.{frame.f_code.co_name}')
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of ``error``, or its type name if the message is empty."""
    return str(error).strip().partition('\n')[0] or type(error).__name__
