"""The decision rule of calibration format 1: one threshold on an input's protocol score, and no verdict per person."""

from collections.abc import Sequence

from mmram.detectors.calibration_file import MediaType, ScoreThreshold
from mmram.inference.postprocessing.observations import to_logit
from mmram.inference.postprocessing.operating_point import ROUNDING_TOLERANCE, MissingThreshold, MissingThresholdCause
from mmram.inference.postprocessing.structures import Decision, PersonDecision, collect_reasons
from mmram.inference.postprocessing.tracks import Track, find_highest_scoring_person


def decide_by_score(
    tracks: Sequence[Track], media_type: MediaType, threshold: ScoreThreshold, score: float | None
) -> Decision:
    """Compare the input's protocol ``score`` with ``threshold``. Without a score, there is no verdict."""
    reason = MissingThreshold(MissingThresholdCause.INPUT_LEVEL_ONLY, media_type)
    people = [PersonDecision(track, reason=track.quality_issue or reason) for track in tracks]
    most_suspicious = find_highest_scoring_person(tracks)
    if score is None:
        return Decision(people, most_suspicious, reasons=collect_reasons(people))
    margin = to_logit(score) - to_logit(threshold.threshold + ROUNDING_TOLERANCE)
    return Decision(people, most_suspicious, margin, threshold)
