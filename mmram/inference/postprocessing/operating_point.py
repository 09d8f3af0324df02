"""Selecting the calibration's threshold for an input, or the cause for which none applies."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from mmram.detectors.calibration_file import Calibration, MediaType, NullDistribution, ScoreThreshold
from mmram.inference.postprocessing.observations import to_probability
from mmram.inference.postprocessing.threshold_selection import compute_min_sample_count, select_threshold_across_sources

ROUNDING_TOLERANCE = 1e-6  # a threshold equals one of its own samples, which engines and CPUs round differently


class MissingThresholdCause(Enum):
    NO_THRESHOLD = auto()
    ONLY_CROPPED = auto()
    ONLY_UNCROPPED = auto()
    OTHER_FACE_DETECTOR = auto()
    OTHER_FRAME_COUNT = auto()
    OTHER_FPR = auto()
    TOO_FEW_SAMPLES = auto()
    INPUT_LEVEL_ONLY = auto()  # calibration format 1 has no threshold per person


class MissingThreshold(NamedTuple):
    cause: MissingThresholdCause
    media_type: MediaType
    nearest: NullDistribution | ScoreThreshold | None = None  # the calibration's entry that comes closest to applying


@dataclass(frozen=True)
class OperatingPoint:
    """The threshold that a null distribution gives at one false-positive rate."""

    null_distribution: NullDistribution
    fpr: float
    threshold: float  # of an input's test statistic, in logits

    @classmethod
    def from_null_distribution(cls, distribution: NullDistribution, fpr: float | None = None) -> Self:
        """Return the operating point at ``fpr``, which defaults to the distribution's own."""
        fpr = fpr or distribution.fpr
        threshold = select_threshold_across_sources(distribution.statistics.values(), fpr, distribution.confidence)
        return cls(distribution, fpr, threshold + ROUNDING_TOLERANCE)

    def to_score_threshold(self) -> ScoreThreshold:
        """Return the threshold as a score from 0 to 1, with the conditions under which it was measured."""
        distribution = self.null_distribution
        return ScoreThreshold(
            threshold=to_probability(self.threshold),
            fpr=self.fpr,
            samples=distribution.samples,
            dataset=', '.join(distribution.statistics),
            **distribution.model_dump(include={'confidence', 'frames', 'detector', 'cropped'}),
        )


# A `ScoreThreshold` comes from calibration format 1, and applies to an input's protocol score.
DecisionRule = OperatingPoint | ScoreThreshold | MissingThreshold


def select_decision_rule(
    calibration: Calibration,
    media_type: MediaType,
    face_detector: str,
    cropped: bool,
    fpr: float | None,
    frame_count: int | None,
) -> DecisionRule:
    """Return the rule for inputs of ``media_type`` whose faces are detected with ``face_detector`` or are ``cropped``.

    Args:
        fpr: The false-positive rate, or None for the calibration's own.
        frame_count: The number of protocol frames per video, or None if the sampling is not the protocol's.
    """
    entries: list[NullDistribution | ScoreThreshold] = [
        distribution for distribution in calibration.null_distributions if distribution.media_type == media_type
    ]
    entries += filter(None, [calibration.thresholds.get(media_type)])
    if not entries:
        return MissingThreshold(MissingThresholdCause.NO_THRESHOLD, media_type)
    matches = [entry for entry in entries if entry.cropped == cropped and (cropped or entry.detector == face_detector)]
    entry = (matches or entries)[0]
    if entry.cropped != cropped:
        cause = MissingThresholdCause.ONLY_UNCROPPED if cropped else MissingThresholdCause.ONLY_CROPPED
    elif not matches:
        cause = MissingThresholdCause.OTHER_FACE_DETECTOR
    elif isinstance(entry, NullDistribution):
        if entry.samples >= compute_min_sample_count(fpr or entry.fpr, entry.confidence):
            return OperatingPoint.from_null_distribution(entry, fpr)
        cause = MissingThresholdCause.TOO_FEW_SAMPLES
    elif fpr not in (None, entry.fpr):
        cause = MissingThresholdCause.OTHER_FPR
    elif media_type == 'video' and entry.frames != frame_count:
        cause = MissingThresholdCause.OTHER_FRAME_COUNT
    else:
        return entry
    return MissingThreshold(cause, media_type, entry)
