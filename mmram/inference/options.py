"""The options of a prediction, validated once for the CLI, the Python API and the service."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mmram.errors import InputError


class PredictOptions(BaseModel):
    """The flags of `mmram predict` that change a result. A journal stores them under these names."""

    model_config = ConfigDict(extra='forbid', frozen=True)

    frames: int | None = Field(None, description='The number of evenly spaced frames to sample from a video')
    every: float | None = Field(None, description='Instead of `frames`, the seconds between sampled frames')
    start: float | None = Field(None, description='Examine a video from this second')
    end: float | None = Field(None, description='Examine a video up to this second')
    fpr: float | None = Field(None, description='The fraction of real inputs that may be flagged, such as 0.02')
    cropped: bool = Field(False, description='Each frame is a final face crop already')

    @model_validator(mode='after')
    def _check_ranges(self) -> Self:
        if self.frames is not None and self.every is not None:
            raise ValueError('Give either --frames or --every, not both.')
        if self.frames is not None and self.frames < 1:
            raise ValueError(f'--frames must be at least 1, got {self.frames}.')
        if self.every is not None and not 0 < self.every < math.inf:
            raise ValueError(f'--every must be a number of seconds above 0, got {self.every:g}.')
        start, end = self.start or 0, math.inf if self.end is None else self.end
        if not 0 <= start < end:
            raise ValueError(f'--start must be at least 0 and less than --end, got {start:g} s and {end:g} s.')
        if self.fpr is not None and not 0 < self.fpr < 1:
            raise ValueError(f'--fpr must be a fraction between 0 and 1, got {self.fpr:g}: write 0.01 for 1%.')
        return self


def parse_options(values: Mapping[str, Any]) -> PredictOptions:
    """Return the validated options, or raise an `InputError` that names the first invalid one."""
    try:
        return PredictOptions.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        if not detail['loc']:
            raise InputError(str(detail['ctx']['error'])) from None
        raise InputError(f'Invalid option {detail["loc"][0]}={detail["input"]!r}: {detail["msg"]}.') from None
