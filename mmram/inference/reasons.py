"""The user-facing sentences of a result: why it has no verdict, and its notes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mmram.detectors.calibration_file import NullDistribution, ScoringMethod
from mmram.errors import ReasonCode
from mmram.inference.postprocessing.observations import MAX_GAP_SECONDS, MIN_FACE_SIZE, QualityIssue
from mmram.inference.postprocessing.operating_point import MissingThreshold, MissingThresholdCause
from mmram.inference.postprocessing.structures import Decision

_MIN_CLEARABLE_SIZE = 80  # pixels; downscaling a still image's face below this removes many traces of a fake
QUALITY_MESSAGES = {
    QualityIssue.TOO_SMALL: f'too small to judge (under {MIN_FACE_SIZE} pixels)',
    QualityIssue.TOO_BLURRED: 'too blurred to judge',
    QualityIssue.TOO_BRIEF: 'seen too briefly to judge',
}
_MISSING_THRESHOLD_MESSAGES = {
    MissingThresholdCause.NO_THRESHOLD: 'no threshold for {media_type}s: set one with `mmram calibrate`',
    MissingThresholdCause.ONLY_CROPPED: 'the threshold for {media_type}s holds only with --cropped',
    MissingThresholdCause.ONLY_UNCROPPED: 'the threshold for {media_type}s holds only without --cropped',
    MissingThresholdCause.OTHER_FACE_DETECTOR: (
        'the threshold for {media_type}s holds only with --detector {nearest.detector}'
    ),
    MissingThresholdCause.OTHER_FRAME_COUNT: 'the threshold for videos holds only with --frames {nearest.frames}',
    MissingThresholdCause.OTHER_FPR: 'the threshold holds only for --fpr {nearest.fpr:g}: run `mmram calibrate` again',
    MissingThresholdCause.TOO_FEW_SAMPLES: (
        'the {nearest.samples} real {media_type}s of the calibration support no --fpr below {min_fpr:.4f}'
    ),
    MissingThresholdCause.INPUT_LEVEL_ONLY: 'the threshold is for whole inputs: run `mmram calibrate` again',
}


def format_reason(reason: QualityIssue | MissingThreshold) -> str:
    """Return the clause that explains why a person or an input has no verdict."""
    if isinstance(reason, QualityIssue):
        return QUALITY_MESSAGES[reason]
    nearest = reason.nearest
    # Adding 5e-5 rounds the rate up to four decimals, so that the printed value is supported.
    min_fpr = 1 - (1 - nearest.confidence) ** (1 / nearest.samples) + 5e-5 if nearest else None
    return _MISSING_THRESHOLD_MESSAGES[reason.cause].format(**reason._asdict(), min_fpr=min_fpr)


def get_reason_code(reason: QualityIssue | MissingThreshold) -> ReasonCode:
    """Return the code that accompanies the clause of `format_reason`."""
    return ReasonCode[reason.name] if isinstance(reason, QualityIssue) else ReasonCode.NO_THRESHOLD


def explain_missing_verdict(reasons: Sequence[QualityIssue | MissingThreshold]) -> str | None:
    """Return the `reason` of an input that has faces but no verdict, or None if ``reasons`` is empty."""
    if not reasons:
        return None
    text = ' or '.join(map(format_reason, reasons))
    return f'every face is {text}' if isinstance(reasons[0], QualityIssue) else text


def explain_no_face(detector_name: str, has_sampled_frames: bool, duration: float) -> tuple[str, ReasonCode]:
    """Return the reason and its code for an input in which no face was observed."""
    if has_sampled_frames:
        return f'{detector_name} found no face', ReasonCode.NO_FACE
    return f'no frame lies between --start and --end, in a video of {duration:.1f} s', ReasonCode.EMPTY_RANGE


def describe_pages(decision: Decision, page_count: int) -> Iterator[str]:
    """Yield the note of a multi-page image, which names the flagged pages, counted from 1."""
    if page_count > 1:
        pages = sorted({person.track.all_faces[0].frame + 1 for person in decision.people if person.is_flagged})
        page_list = ', '.join(map(str, pages))
        suffix = f', and a face is flagged on page{"s" * (len(pages) > 1)} {page_list}' if pages else ''
        yield f'The file has {page_count} pages{suffix}'


def describe_quality_issues(decision: Decision) -> Iterator[str]:
    """Yield a note for each quality issue, with the number of people who have it."""
    counts = Counter(person.reason for person in decision.people if isinstance(person.reason, QualityIssue))
    for issue, person_count in counts.items():
        yield f'{person_count} {"people are" if person_count > 1 else "person is"} {QUALITY_MESSAGES[issue]}'


def describe_small_faces(decision: Decision) -> Iterator[str]:
    """Yield a note if a still image has faces that are classified as not flagged, but are too small to rely on that."""
    cleared = [person.track for person in decision.people if person.margin is not None and not person.is_flagged]
    if face_count := sum(track.usable_faces[0].size < _MIN_CLEARABLE_SIZE for track in cleared):
        subject = f'{face_count} faces that are not flagged are' if face_count > 1 else '1 face that is not flagged is'
        yield f'{subject} too small to clear (under {_MIN_CLEARABLE_SIZE} pixels): examine a larger copy'


def describe_sampling_gap(gap_seconds: float) -> Iterator[str]:
    """Yield a note if the longest gap between sampled frames exceeds that of default sampling."""
    if gap_seconds > MAX_GAP_SECONDS + 0.1:
        yield f'Up to {gap_seconds:.0f} s lie between examined frames, so a shorter fake can be missed'


def describe_method_mismatch(distribution: NullDistribution | None, current: ScoringMethod) -> Iterator[str]:
    """Yield a note if the threshold was measured by another method. ``distribution`` is None for format 1."""
    if not distribution or not (method := distribution.method) or method.revision != current.revision:
        condition = "with another release's sampling and rule"
    elif method.engine != current.engine:
        condition = f'in {method.engine}, and this ran in {current.engine}'
    elif not method.from_media and not (distribution.cropped and distribution.media_type == 'image'):
        condition = 'on stored faces, without secondary faces or refinement'
    else:
        return
    yield (
        f'The threshold was measured {condition}, so the rate of false alarms may differ. `mmram calibrate` measures it'
    )
