"""The tracker's output and the decision rule's input: the scored faces of one input, without pixels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from mmram.detectors.calibration_file import MediaType

# Increment this whenever a change to sampling, tracking or the decision rule may change a real input's test statistic.
SCORING_REVISION = 2
MAX_GAP_SECONDS = 2  # the longest unexamined interval that default sampling leaves, and that a segment may span
MAX_STRIDE_SECONDS = 8 * MAX_GAP_SECONDS  # how far one refinement pass advances into unexamined time
MIN_FACE_SIZE = 48  # pixels
_MAX_RELATIVE_BLUR = 0.032
# A small face is naturally this soft. A face above both limits was blurred, like the copy behind a vertical video.
_SOFT_RELATIVE_BLUR, _SOFT_BLUR_PIXELS = 0.014, 7


class QualityIssue(Enum):
    """The quality check that a face or a track failed. It is then neither flagged nor cleared."""

    TOO_SMALL = auto()
    TOO_BLURRED = auto()
    TOO_BRIEF = auto()


class FaceObservation(NamedTuple):
    """One face in one frame."""

    frame: int
    time: float  # seconds
    person: int  # from 1, or 0 before association
    box: tuple[float, float, float, float]  # left, top, right and bottom, in the frame's pixels
    blur: float = 0.01  # the edge width as a fraction of the face's size; see `estimate_blur`
    logits: tuple[float, ...] = ()  # one per model output, or empty if the face was not scored
    counted: bool = True  # whether it contributes to the protocol score
    quarter_turns: int = 0  # the rotation that made it upright

    @property
    def size(self) -> float:
        """The square root of the box's area, in pixels."""
        return math.sqrt((self.box[2] - self.box[0]) * (self.box[3] - self.box[1]))

    @property
    def quality_issue(self) -> QualityIssue | None:
        if self.size < MIN_FACE_SIZE:
            return QualityIssue.TOO_SMALL
        max_blur = min(max(_SOFT_RELATIVE_BLUR, _SOFT_BLUR_PIXELS / self.size), _MAX_RELATIVE_BLUR)
        return QualityIssue.TOO_BLURRED if self.blur > max_blur else None

    @property
    def score(self) -> float:
        """The sigmoid of the highest logit."""
        return to_probability(max(self.logits))


class RefinementRequest(NamedTuple):
    """A request to find and score the person of ``anchor`` at another ``time``, near the anchor's box."""

    anchor: FaceObservation
    time: float


class RefinementResult(NamedTuple):
    """The person's face in the frame shown at ``time``, or None if it is absent or fails the quality checks."""

    person: int
    time: float
    face: FaceObservation | None


@dataclass(frozen=True)
class Observations:
    """Everything that the decision rule knows about one input."""

    media_type: MediaType
    time_range: tuple[float, float]  # the requested interval in seconds, clipped to the video
    sampled_times: dict[int, float]  # the timestamp of each sampled frame, by frame index
    faces: list[FaceObservation]  # every face in the sampled frames
    refinements: list[RefinementResult] = field(default_factory=list)


def to_logit(score: float) -> float:
    """Return the log-odds of ``score``, which is first clamped to [1e-7, 1 - 1e-7]."""
    score = min(max(score, 1e-7), 1 - 1e-7)
    return math.log(score / (1 - score))


def to_probability(logit: float) -> float:
    """Return the sigmoid of ``logit``, in a form that cannot overflow."""
    return 0.5 + 0.5 * math.tanh(logit / 2)


def compute_mean_score(faces: Iterable[FaceObservation]) -> float | None:
    """Return the mean score of the scored faces, or None if there is none."""
    scores = [face.score for face in faces if face.logits]
    return fmean(scores) if scores else None
