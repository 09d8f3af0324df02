"""Migrations of journals that earlier releases wrote. They are applied when a journal is read."""

import re
from collections.abc import Mapping
from typing import Any

from mmram.errors import ReasonCode

# Release 0.4.0 stored a sentence and no code. The first pattern that matches the sentence gives the code.
_REASON_PATTERNS = {
    'ok': {
        r'(every face is )?too small': ReasonCode.TOO_SMALL,
        r'(every face is )?too blurred': ReasonCode.TOO_BLURRED,
        r'(every face is )?seen too briefly': ReasonCode.TOO_BRIEF,
        r'': ReasonCode.NO_THRESHOLD,
    },
    'no_face': {r'no frame lies between': ReasonCode.EMPTY_RANGE, r'': ReasonCode.NO_FACE},
    'unreadable': {
        r'no such file|a broken link|No such file': ReasonCode.NOT_FOUND,
        r'there is no image or video': ReasonCode.NO_MEDIA,
        r'too large': ReasonCode.LIMIT_EXCEEDED,
        r'not an image|it has no video|its codec is not|32-bit samples': ReasonCode.UNSUPPORTED_FORMAT,
        r'truncated|damaged|no frame can be decoded|the file is empty': ReasonCode.CORRUPT,
        r'': ReasonCode.INACCESSIBLE,  # the operating system's own message
    },
    'error': {r'': ReasonCode.INTERNAL_ERROR},
}


def migrate_result(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a journal's result with every current key. Malformed values are left for validation to reject."""
    result = {'model_sha256': None, 'version': None} | _add_reason_code(fields, str(fields.get('status')))
    if isinstance(people := result.get('people'), list):
        result['people'] = [_add_reason_code(person, 'ok') if isinstance(person, dict) else person for person in people]
    return result


def migrate_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Return a scan's settings with every current key.

    Release 0.4.0 identified a model by the hashes of its weights and its calibration, which are still compared. Such a
    scan adopts the identity of the model that first resumes it.
    """
    return dict(stored) | {key: current[key] for key in ['model_sha256'] if key in current and key not in stored}


def _add_reason_code(fields: Mapping[str, Any], status: str) -> dict[str, Any]:
    if 'reason_code' in fields:
        return dict(fields)
    reason, patterns = fields.get('reason'), _REASON_PATTERNS.get(status, {})
    codes = (code for pattern, code in patterns.items() if isinstance(reason, str) and re.match(pattern, reason))
    return {**fields, 'reason_code': next(codes, None)}
