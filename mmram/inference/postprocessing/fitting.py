"""Fitting the parameters of the test statistic to the observations of real inputs, grouped by source."""

import math
from collections.abc import Sequence
from statistics import fmean, median, variance

import numpy as np

from mmram.detectors.calibration_file import MediaType, OutputParameters
from mmram.inference.postprocessing.decisions import deduplicate_requests
from mmram.inference.postprocessing.observations import Observations, RefinementRequest
from mmram.inference.postprocessing.statistics import (
    MIN_CONTRAST_FRAMES,
    TrackStatistic,
    compute_log_blur,
    compute_statistics,
)
from mmram.inference.postprocessing.threshold_selection import select_empirical_threshold
from mmram.inference.postprocessing.tracks import Track, build_tracks

# The fraction of the false-positive rate for the outputs after the first, such as 'generated'. It is large for images,
# since a generated face is the most common fake photo.
GENERATED_FPR_FRACTIONS: dict[MediaType, float] = {'image': 0.5, 'video': 0.3}
# In units of `logit_std`. Without it, outlier windows of low-quality video would set the threshold for means too.
_WINDOW_PENALTY_STDS = 2
_TAIL_FRACTION, _MIN_TAIL_SAMPLES = 0.1, 5
_MIN_SLOPE_TRACKS = 100  # with fewer, the fitted slope is mostly noise
_ZERO_PARAMETERS = OutputParameters(logit_std=0, tail_scale=0, temporal_tail_scale=0)
Sources = Sequence[Sequence[Observations]]


def is_classifiable(observations: Observations) -> bool:
    """Return whether at least one person passes the quality checks."""
    return any(not track.quality_issue for track in build_tracks(observations))


def fit_output_parameters(sources: Sources, output_count: int, frame_count: int, fpr: float) -> list[OutputParameters]:
    """Return the parameters of each model output.

    The offsets align the outputs' thresholds, each at its own fraction of ``fpr``, with that of the first output.
    """
    tracks_by_source = [
        [track for observations in source for track in build_tracks(observations) if not track.quality_issue]
        for source in sources
    ]
    fitted = [_fit_output(tracks_by_source, output_index) for output_index in range(output_count)]
    if output_count == 1:
        return fitted
    generated_fraction = GENERATED_FPR_FRACTIONS[sources[0][0].media_type]
    fractions = [1 - generated_fraction, *[generated_fraction / (output_count - 1)] * (output_count - 1)]
    thresholds = []
    for output_index, fraction in enumerate(fractions):
        statistics = [_collect_output_statistics(source, fitted, output_index, frame_count) for source in sources]
        thresholds.append(_estimate_output_threshold(statistics, fpr * fraction, fpr))
    return [
        parameters.model_copy(update={'threshold_offset': threshold - thresholds[0]})
        for parameters, threshold in zip(fitted, thresholds, strict=True)
    ]


def compute_input_statistic(
    observations: Observations, output_parameters: Sequence[OutputParameters], frame_count: int
) -> float:
    """Return the input's test statistic, or -inf if nobody can be classified.

    Once `plan_calibration_refinement` returns no request, `predict` flags the input exactly when this exceeds the
    threshold.
    """
    statistics = compute_statistics(build_tracks(observations), output_parameters, frame_count)
    return max((statistic.upper_bound for statistic in statistics), default=-math.inf)


def plan_calibration_refinement(
    observations: Observations, output_parameters: Sequence[OutputParameters], frame_count: int
) -> list[RefinementRequest]:
    """Return the requests of the window that determines the input's statistic, if refinement may still lower it."""
    statistics = compute_statistics(build_tracks(observations), output_parameters, frame_count)
    maximum = max((statistic.upper_bound for statistic in statistics), default=-math.inf)
    return deduplicate_requests(
        request
        for statistic in statistics
        for window in statistic.windows
        if window.statistic == maximum and window.confirmed_logit < window.max_logit
        for request in window.requests
    )


def _fit_output(tracks_by_source: Sequence[Sequence[Track]], output_index: int) -> OutputParameters:
    """Return the parameters of one output, with a ``threshold_offset`` of 0."""
    blur_slope = _fit_blur_slope([track for tracks in tracks_by_source for track in tracks], output_index)
    parameters = _ZERO_PARAMETERS.model_copy(update={'blur_slope': blur_slope})
    sources = [
        [TrackStatistic(track, output_index, parameters, 1, 1) for track in tracks] for tracks in tracks_by_source
    ]
    statistics = [statistic for source in sources for statistic in source]
    logits_by_source = [[logit for statistic in source for logit in statistic.adjusted_logits] for source in sources]
    tail_scale = _fit_tail_scale(logits_by_source) or 1
    window_excesses = [
        window.confirmed_logit - median_logit
        for statistic in statistics
        if len(statistic.adjusted_logits) >= MIN_CONTRAST_FRAMES
        for median_logit in [median(statistic.adjusted_logits)]
        for window in statistic.windows
        if window.confirmed_logit > -math.inf
    ]
    variances = [variance(statistic.adjusted_logits) for statistic in statistics if len(statistic.adjusted_logits) > 1]
    logit_std = math.sqrt(fmean(variances or [0]))
    return parameters.model_copy(
        update={
            'logit_std': logit_std,
            'tail_scale': tail_scale,
            'temporal_tail_scale': _fit_tail_scale([window_excesses]) or tail_scale,
            'window_penalty': _WINDOW_PENALTY_STDS * logit_std,
        }
    )


def _fit_blur_slope(tracks: Sequence[Track], output_index: int) -> float:
    """Return the least-squares slope of the tracks' mean logits on their mean log blur, or 0 if it is unreliable."""
    log_blurs = np.array([fmean(map(compute_log_blur, track.usable_faces)) for track in tracks])
    logits = np.array([fmean(face.logits[output_index] for face in track.usable_faces) for track in tracks])
    if len(tracks) < _MIN_SLOPE_TRACKS or log_blurs.std() < 0.1:
        return 0
    slope = float(np.polyfit(log_blurs, logits, 1)[0])
    # Generated photos are sharp, so a higher threshold for sharp photos would lose more true positives than it gains.
    return max(slope, 0) if tracks[0].observations.media_type == 'image' else slope


def _fit_tail_scale(sources: Sequence[Sequence[float]]) -> float | None:
    """Return the mean excess of the highest values over their cutoff, which is set per source as levels differ."""
    excesses = []
    for values in filter(None, sources):
        tail = np.sort(values)[-1 - max(round(_TAIL_FRACTION * len(values)), _MIN_TAIL_SAMPLES) :]
        excesses += (tail[1:] - tail[0]).tolist()
    return fmean(excesses) if excesses else None


def _collect_output_statistics(
    source: Sequence[Observations], output_parameters: Sequence[OutputParameters], output_index: int, frame_count: int
) -> list[float]:
    """Return one output's statistic for each input. An input whose tracks are all too brief is no sample."""
    values = []
    for observations in source:
        statistics = compute_statistics(build_tracks(observations), output_parameters, frame_count)
        values.append(max(stat.confirmed_value for stat in statistics if stat.output_index == output_index))
    return list(filter(math.isfinite, values))


def _estimate_output_threshold(sources: Sequence[Sequence[float]], pooled_fpr: float, source_fpr: float) -> float:
    """Return the lowest value that at most ``pooled_fpr`` of all statistics and ``source_fpr`` of each source's exceed.

    Sources have equal weights. Without the second limit, a source that is hard for one output would raise the shared
    threshold, and leave the other outputs' false-positive rates unused.
    """
    if not (sources := list(filter(None, sources))):
        return 0
    values = np.concatenate(sources)
    descending = np.argsort(values)[::-1]
    weights = np.concatenate([np.full(len(source), 1 / len(source)) for source in sources])
    cumulative_weights = np.cumsum(weights[descending])
    pooled_threshold = float(np.interp(pooled_fpr * cumulative_weights[-1], cumulative_weights, values[descending]))
    return max(pooled_threshold, *(select_empirical_threshold(source, source_fpr) for source in sources))
