"""The decision rule: which frames need refinement, and the verdict for each person and for the input."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from mmram.detectors.calibration_file import ScoreThreshold
from mmram.inference.postprocessing import format1
from mmram.inference.postprocessing.observations import Observations, QualityIssue, RefinementRequest, to_probability
from mmram.inference.postprocessing.operating_point import DecisionRule, OperatingPoint
from mmram.inference.postprocessing.segments import SegmentLocalizer
from mmram.inference.postprocessing.statistics import TrackStatistic, compute_statistics
from mmram.inference.postprocessing.structures import Decision, PersonDecision, collect_reasons
from mmram.inference.postprocessing.tracks import Track, build_tracks, find_highest_scoring_person


def compute_suspicion(margin: float) -> float:
    """Return a value from 0 to 1 that increases with ``margin``, and is above 0.5 exactly when that is above 0."""
    suspicion = to_probability(margin / 2)
    return max(suspicion, math.nextafter(0.5, 1)) if margin > 0 else suspicion


def plan_refinement(observations: Observations, rule: DecisionRule) -> list[RefinementRequest]:
    """Return the requests of the next refinement pass, or [] once `decide_verdict` has all that it needs.

    Windows that may flag a person are confirmed first, and segment boundaries are located after that. The number of
    passes has no limit: each at least halves the gap at a boundary, or advances through unexamined time.
    """
    if not isinstance(rule, OperatingPoint) or observations.media_type == 'image':
        return []
    statistics, threshold = _compute_track_statistics(build_tracks(observations), rule), rule.threshold
    window_requests = [
        request
        for statistic in statistics
        if statistic.mean_statistic <= threshold
        for window in statistic.windows
        if window.confirmed_logit <= threshold + window.penalty < window.max_logit
        for request in window.requests
    ]
    if window_requests:
        return deduplicate_requests(window_requests)
    localizers = _create_localizers(_select_max_per_person(statistics).values(), threshold)
    return deduplicate_requests(request for localizer in localizers for request in localizer.plan_refinement())


def deduplicate_requests(requests: Iterable[RefinementRequest]) -> list[RefinementRequest]:
    """Return one request for each person and time."""
    return list({(request.anchor.person, request.time): request for request in requests}.values())


def decide_verdict(observations: Observations, rule: DecisionRule, score: float | None) -> Decision:
    """Return the decision for an input. Only a threshold of calibration format 1 uses the protocol ``score``."""
    tracks = build_tracks(observations)
    if isinstance(rule, OperatingPoint):
        return _classify_tracks(tracks, rule, is_video=observations.media_type == 'video')
    if isinstance(rule, ScoreThreshold):
        return format1.decide_by_score(tracks, observations.media_type, rule, score)
    people = [PersonDecision(track, reason=track.quality_issue or rule) for track in tracks]
    return Decision(people, find_highest_scoring_person(tracks), reasons=[rule])


def _compute_track_statistics(tracks: Sequence[Track], operating_point: OperatingPoint) -> list[TrackStatistic]:
    distribution = operating_point.null_distribution
    return compute_statistics(tracks, distribution.output_parameters, distribution.frames)


def _select_max_per_person(statistics: Sequence[TrackStatistic]) -> dict[int, TrackStatistic]:
    """Return each person's highest finite statistic over the model outputs, by person ID."""
    ascending = sorted(statistics, key=lambda statistic: statistic.confirmed_value)
    return {statistic.track.person: statistic for statistic in ascending if statistic.confirmed_value > -math.inf}


def _create_localizers(statistics: Iterable[TrackStatistic], threshold: float) -> list[SegmentLocalizer]:
    """Return a localizer for each flagged track."""
    return [SegmentLocalizer(statistic, threshold) for statistic in statistics if statistic.confirmed_value > threshold]


def _classify_tracks(tracks: Sequence[Track], operating_point: OperatingPoint, is_video: bool) -> Decision:
    statistics = _select_max_per_person(_compute_track_statistics(tracks, operating_point))
    threshold = operating_point.threshold
    people = [
        _classify_person(statistics[track.person], threshold)
        if track.person in statistics
        else PersonDecision(track, reason=track.quality_issue or QualityIssue.TOO_BRIEF)
        for track in tracks
    ]
    segments = None
    if is_video:
        localizers = _create_localizers(statistics.values(), threshold)
        segments = [segment for localizer in localizers for segment in localizer.find_segments()]
        segments.sort(key=lambda segment: (segment.start, segment.person))
    if not statistics:
        return Decision(people, None, segments=segments, reasons=collect_reasons(people))
    highest = max(statistics.values(), key=lambda statistic: (statistic.confirmed_value, -statistic.track.person))
    margin = highest.confirmed_value - threshold
    return Decision(people, highest.track.person, margin, operating_point.to_score_threshold(), segments)


def _classify_person(statistic: TrackStatistic, threshold: float) -> PersonDecision:
    """Return the person's decision, with its thresholds converted back to the output's unadjusted scores."""
    faces, output_index = statistic.track.usable_faces, statistic.output_index
    logit_threshold = threshold + fmean(face.logits[output_index] - statistic.adjust_logit(face) for face in faces)
    window_penalties = [window.penalty for window in statistic.windows]
    return PersonDecision(
        statistic.track,
        statistic.confirmed_value - threshold,
        output_index=output_index,
        threshold=to_probability(logit_threshold + statistic.penalty),
        window_threshold=to_probability(logit_threshold + median(window_penalties)) if window_penalties else None,
    )
