"""Migrations of stored descriptions and calibrations to the fields of the latest format.

Each function takes parsed JSON that is not validated yet, so it leaves malformed values for the schema to reject.
``version`` keeps the value that was read.
"""

from typing import Any


def migrate_description(fields: dict[str, Any]) -> dict[str, Any]:
    """Add ``output_names``, which formats 1 and 2 implied by the head's type."""
    match fields:
        case {'version': 1 | 2, 'model': {'head': {'type': 'mmram.Experts' | 'Experts'}}}:
            return {'output_names': ['altered', 'generated']} | fields
    return fields


def migrate_calibration(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the null distributions of format 2, which had one output and used ``tail`` as its ``drift`` too."""
    match fields:
        case {'version': 2, 'baselines': list(distributions)}:
            return fields | {
                'baselines': [_migrate_format_2_distribution(distribution) for distribution in distributions]
            }
    return fields


def _migrate_format_2_distribution(distribution: Any) -> Any:
    match distribution:
        case {'jitter': logit_std, 'tail': tail_scale, **other_fields}:
            return other_fields | {'experts': [{'jitter': logit_std, 'tail': tail_scale, 'drift': tail_scale}]}
    return distribution
