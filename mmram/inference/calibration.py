"""`mmram calibrate`: measuring the null distribution of the test statistic on held-out real inputs."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from mmram.detectors.calibration_file import MediaType, NullDistribution, ScoringMethod
from mmram.detectors.loading import Detector, ModelSource, load_detector
from mmram.errors import InputError, UnreadableError
from mmram.face_detection.face_detector import FaceDetector
from mmram.inference.calibration_sources import CalibrationSample, CalibrationSource, open_calibration_source
from mmram.inference.calibration_update import ThresholdSummary, save_null_distributions
from mmram.inference.postprocessing.fitting import (
    compute_input_statistic,
    fit_output_parameters,
    is_classifiable,
    plan_calibration_refinement,
)
from mmram.inference.postprocessing.observations import SCORING_REVISION
from mmram.inference.postprocessing.threshold_selection import compute_min_sample_count
from mmram.inference.tracking.job import Job
from mmram.inference.tracking.tracker import TrackingResult
from mmram.store import StoreConfig, normalize_store_configs
from mmram.utils.device import get_cpu_count, select_inference_device
from mmram.utils.fileio import escape_control_characters, escape_path
from mmram.utils.parallel import map_with_prefetch

_DEFAULT_FPR, _DEFAULT_CONFIDENCE = 0.01, 0.95


class CalibrationKey(NamedTuple):
    """The inputs that share a threshold. Media types differ: a mean over frames varies less than one face."""

    media_type: MediaType
    detector: str
    cropped: bool


class TrackedSource(NamedTuple):
    source: CalibrationSource
    inputs: list[tuple[CalibrationSample, TrackingResult]]


def calibrate(
    model: ModelSource,
    store: StoreConfig | Sequence[StoreConfig],
    fpr: float | None = None,
    confidence: float | None = None,
    device: str | None = None,
    engine: str | None = None,
    detector: str | None = None,
    cropped: bool = False,
    append: bool = False,
) -> dict[str, ThresholdSummary]:
    """Compute and save thresholds that hold on each source, and return them by media type.

    Args:
        store: One or several sources of real inputs: directories of media, or face stores.
        fpr: The highest false-positive rate. The default is 0.01, or with ``append`` the stored one.
        confidence: The probability that ``fpr`` holds. The default is 0.95, or with ``append`` the stored one.
        detector: The face detector for directories. It and ``cropped`` are as in `DeepfakeInferencer`.
        append: Add the sources to the stored samples of the same media type, which are otherwise replaced.
    """
    for flag, value in (('--fpr', fpr), ('--confidence', confidence)):
        if value is not None and not 0 < value < 1:
            raise InputError(f'{flag} must be a fraction between 0 and 1, got {value:g}: write 0.01 for 1%.')
    loaded = load_detector(model, device, engine)
    if loaded.read_only or loaded.calibration_path is None:
        raise InputError(
            f'Thresholds are saved beside a model. Run `mmram export {loaded.name} --out DIR`, with --runtime '
            'if torch is not installed, and calibrate DIR.'
        )
    face_detector = FaceDetector(detector or loaded.face_detector, cropped, device=select_inference_device(device))
    sources = [(config, face_detector) for config in normalize_store_configs(store)]
    return calibrate_detector(loaded, sources, fpr, confidence, append)


def calibrate_detector(
    detector: Detector,
    sources: Sequence[tuple[StoreConfig, FaceDetector]],
    fpr: float | None,
    confidence: float | None,
    append: bool = False,
) -> dict[str, ThresholdSummary]:
    """Run `calibrate` for a loaded model, with a face detector for each source."""
    calibration = detector.load_calibration()  # a corrupt file is reported before any work
    stored_distributions = calibration.null_distributions if append else []
    if append and not stored_distributions:
        raise InputError(f'{detector.name} has no stored samples to append to. Omit --append.')
    new_fpr, new_confidence, distributions = fpr or _DEFAULT_FPR, confidence or _DEFAULT_CONFIDENCE, []
    with create_thread_pools() as (face_pool, file_pool), ExitStack() as stack:
        stack.callback((job := Job()).cancel)  # otherwise SIGINT would wait for the videos in progress
        opened_sources = [
            open_calibration_source(config, detector, face_pool, face_detector, job)
            for config, face_detector in sources
        ]
        _check_training_leaks(opened_sources, detector)
        if not append:
            input_count = sum(len(source.samples) for source in opened_sources)
            _require_samples([_SampleCount('input', input_count, new_fpr, new_confidence)])
        for key, tracked_sources in _track_sources(opened_sources, file_pool).items():
            distribution = next((stored for stored in stored_distributions if stored.matches(*key)), None)
            distribution = distribution or _fit_null_distribution(detector, key, tracked_sources, new_fpr)
            _check_method(distribution, detector)
            rates = {'fpr': fpr or distribution.fpr, 'confidence': confidence or distribution.confidence}
            distributions.append(_add_samples(distribution, tracked_sources, file_pool).model_copy(update=rates))
    counts = [_SampleCount(new.media_type, new.samples, new.fpr, new.confidence) for new in distributions]
    _require_samples(counts or [_SampleCount('input', 0, new_fpr, new_confidence)])
    sufficient = [new for new, count in zip(distributions, counts, strict=True) if count.is_sufficient]
    return save_null_distributions(detector, sufficient, stored_distributions)


@contextmanager
def create_thread_pools() -> Iterator[tuple[Executor, Executor]]:
    """Yield a pool for faces and one for files. With a single pool, file tasks would deadlock on their face tasks."""
    with ThreadPoolExecutor(get_cpu_count()) as face_pool, ThreadPoolExecutor(get_cpu_count() + 1) as file_pool:
        yield face_pool, file_pool


def track_source(source: CalibrationSource, file_pool: Executor) -> Iterator[tuple[CalibrationSample, TrackingResult]]:
    """Yield each sample of ``source`` that has a classifiable person, with its tracking result."""

    def track_sample(sample: CalibrationSample) -> tuple[CalibrationSample, TrackingResult | None]:
        try:
            return sample, sample.track()
        except UnreadableError as error:
            print(escape_control_characters(f'note: {sample.name} cannot be read: {error}'), file=sys.stderr)
            return sample, None

    results = map_with_prefetch(file_pool, track_sample, source.samples, get_cpu_count() + 1)
    description = escape_control_characters(source.name)
    for sample, result in tqdm(results, description, len(source.samples), leave=False, delay=2, disable=None):
        if result and is_classifiable(result.observations):
            yield sample, result


def _track_sources(
    sources: Sequence[CalibrationSource], file_pool: Executor
) -> dict[CalibrationKey, dict[str, TrackedSource]]:
    """Return the tracked inputs by calibration key and source name. Duplicates are removed by content hash."""
    groups: dict[CalibrationKey, dict[str, TrackedSource]] = defaultdict(dict)
    hashes: dict[CalibrationKey, set[str]] = defaultdict(set)
    for source in sources:
        inputs_by_key = defaultdict(list)
        for sample, result in track_source(source, file_pool):
            key = CalibrationKey(result.observations.media_type, source.detector_name, source.cropped)
            if sample.hash not in hashes[key]:
                hashes[key].add(sample.hash)
                inputs_by_key[key].append((sample, result))
        for key, inputs in inputs_by_key.items():
            name = f'{source.name} ({escape_path(source.path)})' if source.name in groups[key] else source.name
            groups[key][name] = TrackedSource(source, inputs)
        if excluded_count := source.excluded_count + len(source.samples) - sum(map(len, inputs_by_key.values())):
            cause = 'fakes, duplicates, or clips without a face that passes the quality checks'
            print(f'note: {excluded_count} clips of {source.path} are excluded: {cause}.', file=sys.stderr)
    return groups


def _fit_null_distribution(
    detector: Detector, key: CalibrationKey, sources: Mapping[str, TrackedSource], fpr: float
) -> NullDistribution:
    """Return a null distribution with fitted parameters and no samples yet. It is validated when it is written."""
    frame_count = max(source.frame_count for source, _ in sources.values())
    observations = [[result.observations for _, result in inputs] for _, inputs in sources.values()]
    return NullDistribution.model_construct(
        **key._asdict(),
        frames=frame_count,
        fpr=fpr,
        confidence=_DEFAULT_CONFIDENCE,
        method=ScoringMethod(engine=detector.scorer.engine, revision=SCORING_REVISION, from_media=True),
        output_parameters=fit_output_parameters(observations, len(detector.scorer.output_names), frame_count, fpr),
        statistics={},
    )


def _check_method(distribution: NullDistribution, detector: Detector) -> None:
    """Reject appending to samples that another engine or another scoring revision measured."""
    method, engine = distribution.method, detector.scorer.engine
    if method is None or method.revision != SCORING_REVISION:
        raise InputError(
            f"The stored {distribution.media_type} samples were measured by another release's rule. Omit --append."
        )
    if method.engine != engine:
        raise InputError(
            f'The stored {distribution.media_type} samples were measured in {method.engine}, and this run uses '
            f'{engine}. Pass --engine {"int8" if method.engine == "int8" else "onnx"}, or omit --append.'
        )


def _add_samples(
    distribution: NullDistribution, sources: Mapping[str, TrackedSource], file_pool: Executor
) -> NullDistribution:
    """Return ``distribution`` with the test statistics of ``sources``, computed with its parameters.

    A stored source is replaced by one with the same name or the same statistics, so that no input counts twice.
    """
    parameters, frame_count = distribution.output_parameters, distribution.frames
    planner = partial(plan_calibration_refinement, output_parameters=parameters, frame_count=frame_count)

    def compute_sample_statistic(tracked_input: tuple[CalibrationSample, TrackingResult]) -> float:
        sample, result = tracked_input
        return compute_input_statistic(sample.refine(result, planner).observations, parameters, frame_count)

    # If refinement shows that every track is too brief, the input has no verdict, and is no sample.
    added = {
        name: values
        for name, (_, inputs) in sources.items()
        if (values := sorted(filter(math.isfinite, file_pool.map(compute_sample_statistic, inputs))))
    }
    kept = {name: values for name, values in distribution.statistics.items() if values not in added.values()}
    method = distribution.method
    if method and not all(source.from_media for source, _ in sources.values()):
        method = method.model_copy(update={'from_media': False})
    return distribution.model_copy(update={'method': method, 'statistics': kept | added})


def _check_training_leaks(sources: Sequence[CalibrationSource], detector: Detector) -> None:
    """Raise if a source contains a training clip. Print a note if the model does not list its training clips."""
    if detector.training_hashes is None:
        print(
            f'note: {detector.name} does not list its training clips, so the sources are not checked against them. '
            'A clip that it was trained on would make the threshold too low.',
            file=sys.stderr,
        )
        return
    for source in sources:
        if leaked_names := [sample.name for sample in source.samples if sample.hash in detector.training_hashes]:
            raise InputError(
                f'The model was trained on {len(leaked_names)} clips of {source.path}, such as '
                f'{escape_control_characters(leaked_names[0])}. They score lower than new faces do, so the threshold '
                'would be too low. Calibrate on held-out clips.'
            )


class _SampleCount(NamedTuple):
    media_type: str
    actual: int
    fpr: float
    confidence: float

    @property
    def is_sufficient(self) -> bool:
        return self.actual >= compute_min_sample_count(self.fpr, self.confidence)


def _require_samples(counts: Sequence[_SampleCount]) -> None:
    """Raise if no media type has enough samples. If only some lack them, print a note."""
    if not (shortages := [count for count in counts if not count.is_sufficient]):
        return
    _, _, fpr, confidence = shortages[0]
    listing = ' and '.join(f'{count.actual} real {count.media_type}s' for count in shortages)
    message = (
        f'There are too few samples, {listing} with a usable face: a false-positive rate of {100 * fpr:g}% with '
        f'{100 * confidence:g}% confidence requires {compute_min_sample_count(fpr, confidence)} per media type. '
        'Add clips, or raise --fpr.'
    )
    if len(shortages) == len(counts):
        raise InputError(message)
    print(f'note: {message}', file=sys.stderr)
