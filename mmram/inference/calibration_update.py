"""Saving new null distributions in a model's calibration file, and reporting what they replace."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmram.detectors.calibration_file import Calibration, NullDistribution, ScoreThreshold
from mmram.detectors.loading import Detector
from mmram.errors import InputError
from mmram.inference.postprocessing.observations import to_probability
from mmram.inference.postprocessing.operating_point import OperatingPoint
from mmram.utils.fileio import acquire_lock, copy_to_backup, escape_control_characters

_LOCK_TIMEOUT_SECONDS = 60


class ThresholdSummary(ScoreThreshold):
    """A new threshold. ``threshold`` is that of the first output."""

    output_thresholds: dict[str, float]  # by output name, for one person with a face of typical sharpness
    previous_thresholds: dict[str, float]  # the same before this calibration, or empty if there was none


def save_null_distributions(
    detector: Detector, distributions: Sequence[NullDistribution], extended_distributions: Sequence[NullDistribution]
) -> dict[str, ThresholdSummary]:
    """Merge ``distributions`` into the detector's calibration file, and return their summaries by media type.

    The file is written last, so that a failure leaves it as it was. If it loses samples, a backup is kept.

    Args:
        extended_distributions: The stored distributions that ``distributions`` were appended to, as they were read.
    """
    path = Path(detector.calibration_path or '')
    lock_path = path.with_name(f'.{path.name}.lock')
    with acquire_lock(lock_path, f'Another command is writing {path}.', _LOCK_TIMEOUT_SECONDS):
        calibration = previous = detector.load_calibration(quiet=True)
        summaries, losses = {}, []
        if path.exists() and not previous:
            losses.append('the calibration of another model is replaced')
        for distribution in distributions:
            stored = _find_distribution(previous.null_distributions, distribution)
            if extended_distributions and stored != _find_distribution(extended_distributions, distribution):
                raise InputError(f'Another command changed {path} during this one. Run --append again.')
            name: str = distribution.media_type
            if sum(other.media_type == distribution.media_type for other in distributions) > 1:
                name += f' ({"cropped" if distribution.cropped else distribution.detector})'
            summaries[name] = ThresholdSummary(
                **dict(OperatingPoint.from_null_distribution(distribution).to_score_threshold()),
                output_thresholds=_compute_output_thresholds(distribution, detector),
                previous_thresholds=_compute_output_thresholds(stored, detector) if stored else {},
            )
            losses += _describe_losses(previous, distribution, is_appended=bool(extended_distributions))
            calibration = calibration.with_null_distribution(distribution)
        backup = copy_to_backup(path) if losses else None
        calibration.write(path, detector.hashes)
    if backup:
        note = f'note: {"; ".join(losses)}. The previous file is kept as {backup}.'
        print(escape_control_characters(note), file=sys.stderr)
    return summaries


def _find_distribution(distributions: Sequence[NullDistribution], new: NullDistribution) -> NullDistribution | None:
    return next((stored for stored in distributions if stored.matches(new.media_type, new.detector, new.cropped)), None)


def _compute_output_thresholds(distribution: NullDistribution, detector: Detector) -> dict[str, float]:
    threshold = OperatingPoint.from_null_distribution(distribution).threshold
    outputs = zip(detector.scorer.output_names, distribution.output_parameters, strict=True)
    return {name: to_probability(threshold + parameters.threshold_offset) for name, parameters in outputs}


def _describe_losses(previous: Calibration, new: NullDistribution, is_appended: bool) -> Iterator[str]:
    """Yield a clause for each part of ``previous`` that ``new`` discards."""
    threshold = previous.thresholds.get(new.media_type)
    if threshold and new.matches(new.media_type, threshold.detector, threshold.cropped):
        yield f'the {new.media_type} threshold from {threshold.samples:,} samples is replaced'
    if stored := _find_distribution(previous.null_distributions, new):
        discarded = {
            name: values for name, values in stored.statistics.items() if values not in new.statistics.values()
        }
        if discarded:
            sample_count = sum(map(len, discarded.values()))
            hint = 'a new source has the same name' if is_appended else '--append would keep them'
            yield f'{sample_count:,} {new.media_type} samples of {", ".join(discarded)} are replaced ({hint})'
