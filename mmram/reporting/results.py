"""The schema of `predict`'s results. Every result has every key, with None for those that do not apply."""

from typing import Literal, TypedDict, cast

from mmram import __version__
from mmram.errors import ReasonCode
from mmram.media.provenance import OriginClaim

Verdict = Literal['fake', 'not_flagged']
Finding = str  # the name of a model output: 'altered' or 'generated', unless a user's head names others


class FaceResult(TypedDict):
    person: int
    box: list[float]  # left, top, right and bottom, in the frame's pixels
    counted: bool  # whether it is large enough, relative to the frame's largest face, to affect the input's score
    score: float | None  # None for a face that failed the quality checks and is not counted


class FrameResult(TypedDict):
    frame: int
    time: float | None
    score: float | None
    faces: list[FaceResult]


class PersonResult(TypedDict):
    person: int
    score: float | None
    suspicion: float | None
    frames: int
    verdict: Verdict | None
    finding: Finding | None
    reason: str | None  # why there is no verdict
    reason_code: ReasonCode | None
    threshold: float | None  # applies to this person's mean score
    moment_threshold: float | None  # applies to their scores in a temporal window of 1.5 s


class Segment(TypedDict):
    person: int
    start: float
    end: float
    score: float
    finding: Finding


class Coverage(TypedDict):
    start: float
    end: float
    longest_gap: float


class CalibrationResult(TypedDict):
    threshold: float  # applies to a single person who is visible in every frame
    fpr: float
    confidence: float
    samples: int
    dataset: str
    frames: int
    detector: str
    cropped: bool


class Result(TypedDict):
    path: str | None
    model: str
    model_sha256: str | None  # the model's identity, which covers everything that changes its scores
    version: str | None  # of mmram
    # 'error' is an internal error. Only the table and the report of an unfinished scan contain 'pending'.
    status: Literal['ok', 'no_face', 'unreadable', 'error', 'pending']
    suspicion: float | None  # above 0.5 exactly when the verdict is 'fake'
    score: float | None
    verdict: Verdict | None
    reason: str | None  # why there is no score or no verdict
    reason_code: ReasonCode | None
    declared: OriginClaim | None
    sha256: str | None
    kind: Literal['image', 'video'] | None
    length: int | None
    duration: float | None
    examined: Coverage | None
    calibration: CalibrationResult | None
    people: list[PersonResult] | None
    most_suspicious: int | None
    segments: list[Segment] | None
    frames: list[FrameResult] | None
    closer_frames: list[FrameResult] | None  # from the refinement pass; they affect only the segments
    notes: list[str]


def create_empty_result(path: str | None, model: str, model_sha256: str | None = None) -> Result:
    """Return a result with the status 'ok', in which every key that scoring sets is None."""
    fields = {'path': path, 'model': model, 'model_sha256': model_sha256, 'version': __version__}
    return cast(Result, dict.fromkeys(Result.__annotations__) | fields | {'status': 'ok', 'notes': []})
