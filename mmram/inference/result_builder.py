"""Converting observations and a decision to the keys of a `Result`."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any, cast

from mmram.errors import ReasonCode
from mmram.evaluation.aggregation import compute_video_score
from mmram.inference import reasons
from mmram.inference.postprocessing.decisions import compute_suspicion
from mmram.inference.postprocessing.observations import FaceObservation, Observations, compute_mean_score
from mmram.inference.postprocessing.structures import Decision, PersonDecision
from mmram.reporting.results import (
    CalibrationResult,
    Coverage,
    FaceResult,
    Finding,
    FrameResult,
    PersonResult,
    Result,
    Segment,
    Verdict,
)


def compute_protocol_score(observations: Observations) -> float | None:
    """Return the score of the evaluation protocol, or None if it would count faces that were not scored."""
    counted_faces = [face for face in observations.faces if face.counted]
    if not counted_faces or not all(face.logits for face in counted_faces):
        return None
    if observations.media_type == 'image':  # pages are independent, so a mean over them would dilute a fake one
        return max(face.score for face in counted_faces)
    return compute_video_score((face.frame, face.score) for face in counted_faces)


def compute_coverage(observations: Observations, requested_start: float | None) -> Coverage | None:
    """Return a video's examined interval and its longest gap, or None for an image or an empty range.

    The interval begins at ``requested_start``, although the first frame may have a slightly later timestamp.
    """
    if observations.media_type == 'image' or not observations.sampled_times:
        return None
    start, end = observations.time_range
    gaps = [later - earlier for earlier, later in pairwise([start, *observations.sampled_times.values(), end])]
    return Coverage(start=round(requested_start or 0.0, 3), end=round(end, 3), longest_gap=round(max(gaps), 3))


def add_decision(result: Result, observations: Observations, decision: Decision, output_names: Sequence[str]) -> Result:
    """Return ``result`` with the verdict, the people, the segments and the frames."""
    findings = {
        person.track.person: output_names[person.output_index] for person in decision.people if person.is_flagged
    }
    is_video = observations.media_type == 'video'
    refined_faces = {face for _, _, face in observations.refinements if face} - set(observations.faces)
    segments = [
        Segment(person=person, start=round(start, 3), end=round(end, 3), score=score, finding=findings[person])
        for person, start, end, faces in decision.segments or ()
        for score in [compute_mean_score(faces) or 0]
    ]
    updates: dict[str, Any] = {
        'verdict': _get_verdict(decision.margin),
        'suspicion': None if decision.margin is None else compute_suspicion(decision.margin),
        'reason': reasons.explain_missing_verdict(decision.reasons),
        'reason_code': reasons.get_reason_code(decision.reasons[0]) if decision.reasons else None,
        'calibration': decision.threshold and cast(CalibrationResult, decision.threshold.model_dump()),
        'people': [_build_person_result(person, findings.get(person.track.person)) for person in decision.people],
        'most_suspicious': decision.most_suspicious,
        'segments': None if decision.segments is None else segments,
        'frames': _build_frame_results(observations.faces, is_video),
        'closer_frames': _build_frame_results(refined_faces, is_video) if is_video else None,
        'notes': [*result['notes'], *reasons.describe_quality_issues(decision)],
    }
    return cast(Result, dict(result) | updates)


def mark_incomplete(result: Result, unexamined: str) -> Result:
    """Return ``result`` without a verdict, unless it is flagged: the ``unexamined`` part may contain a fake."""
    if result['verdict'] == 'fake':
        return result
    reason = f'only part of the file was examined ({unexamined})'
    if result['reason']:
        reason += f'; in that part, {result["reason"]}'
    return result | {'verdict': None, 'suspicion': None, 'reason': reason, 'reason_code': ReasonCode.INCOMPLETE}


def _get_verdict(margin: float | None) -> Verdict | None:
    return None if margin is None else 'fake' if margin > 0 else 'not_flagged'


def _build_person_result(decision: PersonDecision, finding: Finding | None) -> PersonResult:
    """Return a person's entry. The score is the mean of the usable faces, or of all faces if none is usable."""
    track, margin = decision.track, decision.margin
    return PersonResult(
        person=track.person,
        score=compute_mean_score(track.usable_faces or track.all_faces),
        suspicion=None if margin is None else compute_suspicion(margin),
        frames=len(track.all_faces),
        verdict=_get_verdict(margin),
        finding=finding,
        reason=reasons.format_reason(decision.reason) if decision.reason else None,
        reason_code=reasons.get_reason_code(decision.reason) if decision.reason else None,
        threshold=decision.threshold,
        moment_threshold=decision.window_threshold,
    )


def _build_frame_results(faces: Iterable[FaceObservation], is_video: bool) -> list[FrameResult]:
    """Return an entry for each frame, with its faces by descending size."""
    frames = []
    for index, group in groupby(sorted(faces, key=lambda face: (face.frame, -face.size)), lambda face: face.frame):
        frame_faces = list(group)
        counted_faces = [face for face in frame_faces if face.counted]
        score = max((face.score for face in counted_faces or frame_faces if face.logits), default=None)
        time = round(frame_faces[0].time, 3) if is_video else None
        frames.append(FrameResult(frame=index, time=time, score=score, faces=[*map(_build_face_result, frame_faces)]))
    return frames


def _build_face_result(face: FaceObservation) -> FaceResult:
    box = [round(coordinate, 1) for coordinate in face.box]
    return FaceResult(person=face.person, box=box, counted=face.counted, score=compute_mean_score([face]))
