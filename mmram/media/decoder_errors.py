"""Translates the exceptions that a file causes into `UnreadableError`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from mmram.errors import InputError, ReasonCode, UnreadableError, get_first_line, was_raised_in
from mmram.media.formats import create_decoder_error

_IMAGE_PARSER_PATTERN = r'PIL\.(\w+ImagePlugin|ImageFile)\.|pillow_heif\.(?!as_plugin\.register)'
_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)  # not caused by the file
_NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_DECODER_ERRNOS = (None, errno.EINVAL, errno.EOVERFLOW)  # a corrupt offset makes a seek fail with the last two


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Raise `UnreadableError` for an exception that the file caused. An internal error propagates unchanged.

    `VideoSource` translates FFmpeg's errors itself.
    """
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(f'too large ({get_first_line(error)})', ReasonCode.LIMIT_EXCEEDED) from None
    except OSError as error:
        if error.errno in _RESOURCE_ERRNOS:
            raise
        if error.errno in _DECODER_ERRNOS:
            raise create_decoder_error(error) from None
        code = ReasonCode.NOT_FOUND if error.errno in _NOT_FOUND_ERRNOS else ReasonCode.INACCESSIBLE
        raise UnreadableError(error.strerror or get_first_line(error), code) from None
    except Exception as error:
        if not was_raised_in(error, _IMAGE_PARSER_PATTERN):
            raise
        raise create_decoder_error(error) from None
