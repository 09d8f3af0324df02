"""The records that a decision rule returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mmram.detectors.calibration_file import ScoreThreshold
from mmram.inference.postprocessing.observations import QualityIssue
from mmram.inference.postprocessing.operating_point import MissingThreshold
from mmram.inference.postprocessing.segments import FlaggedSegment
from mmram.inference.postprocessing.tracks import Track


@dataclass(frozen=True)
class PersonDecision:
    track: Track
    margin: float | None = None  # the test statistic minus the threshold, in logits
    reason: QualityIssue | MissingThreshold | None = None  # why ``margin`` is None
    output_index: int = 0  # the model output with the highest statistic
    threshold: float | None = None  # for that output's mean score over the track
    window_threshold: float | None = None  # for its score over a typical temporal window

    @property
    def is_flagged(self) -> bool:
        return self.margin is not None and self.margin > 0


@dataclass(frozen=True)
class Decision:
    people: list[PersonDecision]
    most_suspicious: int | None  # a person ID
    margin: float | None = None  # the input is flagged if this is above 0
    threshold: ScoreThreshold | None = None
    segments: list[FlaggedSegment] | None = None  # None for an image
    reasons: list[QualityIssue | MissingThreshold] = field(default_factory=list)  # why ``margin`` is None


def collect_reasons(people: Sequence[PersonDecision]) -> list[QualityIssue | MissingThreshold]:
    """Return the distinct reasons for which ``people`` have no verdict, in order."""
    return list(dict.fromkeys(person.reason for person in people if person.reason))
