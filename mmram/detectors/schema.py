"""Base classes for the JSON files of a saved detector, which are validated against typed schemas with bounds."""

import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from mmram.errors import InputError
from mmram.utils.fileio import escape_control_characters


class StrictModel(BaseModel):
    model_config = ConfigDict(
        strict=True,
        extra='forbid',
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class VersionedDocument(StrictModel):
    """The top-level object of a JSON file."""

    LATEST_VERSION: ClassVar[int] = 1  # the highest ``version`` that this release reads
    ERROR_HINT: ClassVar[str]

    @staticmethod
    def migrate_fields(fields: dict[str, Any]) -> dict[str, Any]:
        """Convert the fields of an earlier format. A document that has several formats overrides it."""
        return fields

    @model_validator(mode='before')
    @classmethod
    def _apply_migrations(cls, fields: Any) -> Any:
        return cls.migrate_fields(fields) if isinstance(fields, dict) else fields

    @classmethod
    def parse(cls, text: Any, origin: object) -> Self:
        """Return the validated document, or raise an `InputError` that names ``origin`` and the invalid field."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            if (version := _read_version(text)) > cls.LATEST_VERSION:
                raise InputError(f'{origin} has format {version}, from a later mmram. Upgrade mmram.') from None
            raise InputError(f'{origin} is invalid: {format_validation_error(error)}. {cls.ERROR_HINT}') from None


def format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    location = '.'.join(str(key) for key in first_error['loc'] if '[' not in str(key))
    cause = 'this may not be set from a file' if first_error['type'] == 'extra_forbidden' else first_error['msg']
    return escape_control_characters(f'{location}: {cause}' if location else cause)[:300]


def _read_version(text: Any) -> int:
    try:
        return int(json.loads(text)['version'])
    except ValueError, KeyError, TypeError, OverflowError, RecursionError:
        return 0
