"""The decision rule, on tracks with synthetic logits."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from pydantic import TypeAdapter

from mmram.detectors.calibration_file import NullDistribution
from mmram.inference.postprocessing.decisions import compute_suspicion, decide_verdict, plan_refinement
from mmram.inference.postprocessing.fitting import (
    compute_input_statistic,
    fit_output_parameters,
    plan_calibration_refinement,
)
from mmram.inference.postprocessing.observations import (
    MAX_GAP_SECONDS,
    FaceObservation,
    Observations,
    QualityIssue,
    RefinementResult,
    to_probability,
)
from mmram.inference.postprocessing.operating_point import OperatingPoint
from mmram.inference.tracking.frame_sampling import FrameSampler
from mmram.media.image_sources import ArraySource

FPS = 10
DEFAULT_SAMPLER = FrameSampler(32, dense=True)


def sample_real_logits(rng, frame_count):
    """Return a real person's logits: a constant of their own, plus temporally correlated noise."""
    return rng.normal(-2, 0.7) + np.convolve(rng.normal(0, 0.25, frame_count + 3), np.ones(4), 'valid')


class SyntheticInput:
    """Replaces the tracker. A track has one logit per frame (and per output), or NaN where its person is absent."""

    def __init__(self, tracks, sampler=DEFAULT_SAMPLER, face_sizes=None, blurs=None):
        self.tracks = [np.reshape(track, (len(track), -1)) for track in tracks]
        self.face_sizes, self.blurs = face_sizes or {}, blurs or {}
        self.frame_source = source = ArraySource(np.zeros((len(tracks[0]), 1, 1, 1), np.uint8), 'rgb', FPS)
        times = {frame: float(source.timestamps[frame]) for frame in sampler.get_frame_indices(source)}
        faces = (self.get_face(frame, person) for frame in times for person in range(1, len(tracks) + 1))
        media_type = 'image' if len(source) == 1 else 'video'
        self.observations = Observations(media_type, sampler.get_time_range(source), times, list(filter(None, faces)))

    def get_face(self, frame, person):
        size, blur = self.face_sizes.get(person, 100), self.blurs.get(person, 0.01)
        logits = tuple(self.tracks[person - 1][frame].tolist())
        if np.isnan(logits[0]):
            return None
        return FaceObservation(frame, frame / FPS, person, (0, 0, size, size), blur, logits)

    def run_refinement(self, planner):
        observations = self.observations
        while requests := planner(observations):
            results = [
                RefinementResult(person, time, self.get_face(self.frame_source.get_frame_index(time), person))
                for anchor, time in requests
                for person in [anchor.person]
            ]
            observations = replace(observations, refinements=observations.refinements + results)
        return observations

    def get_decision(self, operating_points, fpr=None):
        rule = operating_points[self.observations.media_type]
        if fpr:
            rule = OperatingPoint.from_null_distribution(rule.null_distribution, fpr)
        self.refined_observations = self.run_refinement(partial(plan_refinement, rule=rule))
        return decide_verdict(self.refined_observations, rule, None)

    def compute_statistic(self, output_parameters):
        planner = partial(plan_calibration_refinement, output_parameters=output_parameters, frame_count=32)
        return compute_input_statistic(self.run_refinement(planner), output_parameters, 32)


def fit_operating_point(inputs, output_count=1, fpr=0.05):
    parameters = fit_output_parameters([[sample.observations for sample in inputs]], output_count, 32, fpr)
    distribution = NullDistribution(
        media_type=inputs[0].observations.media_type,
        output_parameters=parameters,
        statistics={'synthetic': [sample.compute_statistic(parameters) for sample in inputs]},
        **dict(detector='hog', cropped=False, frames=32, fpr=fpr, confidence=0.95),
    )
    return OperatingPoint.from_null_distribution(distribution)


@pytest.fixture(scope='module')
def operating_points():
    rng = np.random.default_rng(0)
    return {
        media_type: fit_operating_point([SyntheticInput([sample_real_logits(rng, frame_count)]) for _ in range(500)])
        for media_type, frame_count in (('image', 1), ('video', 150))
    }


def get_flagged_people(decision):
    return [person.track.person for person in decision.people if person.is_flagged]


def get_segment_array(decision):
    """Return an (N, 3) array of each segment's person, start and end."""
    return np.array([segment[:3] for segment in decision.segments]).reshape(-1, 3)


def make_track(seconds, fake_intervals, real_logit=-3.0):
    track = np.full(seconds * FPS, real_logit)
    for start, end in fake_intervals:
        track[round(start * FPS) : round(end * FPS)] = 4
    return track


@pytest.mark.parametrize(
    ('person_count', 'length', 'sampler'),
    [
        (1, 1, DEFAULT_SAMPLER),
        (10, 1, DEFAULT_SAMPLER),
        (100, 1, DEFAULT_SAMPLER),
        (1, 150, DEFAULT_SAMPLER),
        (10, 150, DEFAULT_SAMPLER),
        (1, 150, FrameSampler(1)),
        (1, 150, FrameSampler(4)),
        (1, 6000, DEFAULT_SAMPLER),
        (1, 1500, FrameSampler(300)),
    ],
)
def test_fpr_holds_for_any_person_count_duration_and_frame_count(operating_points, person_count, length, sampler):
    rng = np.random.default_rng(1)
    samples = (
        SyntheticInput([sample_real_logits(rng, length) for _ in range(person_count)], sampler) for _ in range(250)
    )
    margins = np.array([sample.get_decision(operating_points).margin for sample in samples])
    assert (margins > 0).mean() <= 0.07
    assert margins.max() > -1  # the penalties do not simply clear everyone


@pytest.mark.parametrize(('seconds', 'start'), [(15, 0), (15, 6.3), (60, 41), (60, 58), (600, 310.7), (3600, 2001)])
def test_a_two_second_fake_is_detected_and_localized(operating_points, seconds, start):
    decision = SyntheticInput([make_track(seconds, [], -1.5), make_track(seconds, [(start, start + 2)])]).get_decision(
        operating_points
    )
    assert get_flagged_people(decision) == [decision.most_suspicious] == [2]
    assert get_segment_array(decision) == pytest.approx(np.array([[2, start, start + 2]]), abs=0.25)


def test_forty_short_fakes_are_all_reported(operating_points):
    fake_intervals = [(7.3 * index + 3, 7.3 * index + 5.2) for index in range(40)]
    assert get_segment_array(SyntheticInput([make_track(300, fake_intervals)]).get_decision(operating_points))[
        :, 1:
    ] == pytest.approx(np.array(fake_intervals), abs=0.25)


def test_sparse_sampling_localizes_long_fakes_without_merging_them(operating_points):
    fake_intervals = [(0, 130), (170, 330)]
    decision = SyntheticInput([make_track(600, fake_intervals)], FrameSampler(4)).get_decision(operating_points)
    assert get_segment_array(decision)[:, 1:] == pytest.approx(np.array(fake_intervals), abs=0.25)


def test_a_segment_ends_where_its_person_is_absent(operating_points):
    track = make_track(60, [(0, 60)])
    track[200:230] = np.nan
    expected = np.array([[1, 0, 20], [1, 23, 60]])
    assert get_segment_array(SyntheticInput([track]).get_decision(operating_points)) == pytest.approx(
        expected, abs=0.25
    )


def test_a_low_median_logit_lowers_the_window_threshold(operating_points):
    low_quality, high_quality = np.full((2, 150), [[-1.5], [-5]])
    low_quality[60:80] = high_quality[60:80] = -0.7
    decision = SyntheticInput([low_quality, high_quality]).get_decision(operating_points)
    assert get_flagged_people(decision) == [2]
    assert decision.people[0].window_threshold > to_probability(-0.7) > decision.people[1].window_threshold


@pytest.mark.parametrize('length', [150, 600, 6000])
def test_one_outlier_frame_flags_nobody(operating_points, length):
    track = np.full(length, -2.0)
    track[list(SyntheticInput([track]).observations.sampled_times)[9]] = 15
    decision = SyntheticInput([track]).get_decision(operating_points)
    assert decision.margin < 0 and decision.segments == []


@pytest.mark.parametrize('seconds', [15, 600])
def test_an_entirely_fake_track_is_one_segment_and_needs_no_refinement(operating_points, seconds):
    sample = SyntheticInput([sample_real_logits(np.random.default_rng(0), seconds * FPS) + 5])
    assert get_segment_array(sample.get_decision(operating_points)) == pytest.approx(
        np.array([[1, 0, seconds]]), abs=0.1
    )
    assert not sample.refined_observations.refinements


def test_small_blurred_and_brief_tracks_have_no_verdict(operating_points):
    tracks = np.full((4, 150), [[-2], [5], [5], [np.nan]])
    tracks[3, 71:75] = 5
    decision = SyntheticInput(tracks, face_sizes={2: 44, 3: 500}, blurs={3: 0.02}).get_decision(operating_points)
    assert (decision.margin < 0, decision.most_suspicious, decision.segments) == (True, 1, [])
    assert [(person.margin, person.reason) for person in decision.people[1:]] == [
        (None, reason) for reason in QualityIssue
    ]


def test_the_relative_blur_limit_is_higher_for_a_small_face(operating_points):
    assert get_flagged_people(
        SyntheticInput([[5]], face_sizes={1: 112}, blurs={1: 0.02}).get_decision(operating_points)
    ) == [1]


def test_a_smaller_fake_beside_a_real_face_is_flagged(operating_points):
    for length in (1, 150):
        assert get_flagged_people(
            SyntheticInput(np.full((2, length), [[-2], [3]]), face_sizes={1: 300, 2: 60}).get_decision(operating_points)
        ) == [2]


def test_an_input_without_a_usable_face_has_no_verdict(operating_points):
    decision = SyntheticInput([[5]], face_sizes={1: 30}).get_decision(operating_points)
    assert decision.margin is decision.most_suspicious is None and decision.reasons == [QualityIssue.TOO_SMALL]


def test_two_outputs_split_the_fpr_whatever_their_scales():
    rng = np.random.default_rng(0)
    operating_points = {
        'image': fit_operating_point([SyntheticInput([[rng.normal([-2, 6])]]) for _ in range(1500)], output_count=2)
    }
    people = [SyntheticInput([[rng.normal([-2, 6])]]).get_decision(operating_points).people[0] for _ in range(2000)]
    false_positive_rates = np.bincount([person.output_index for person in people if person.margin > 0]) / 2000
    assert false_positive_rates.sum() <= 0.055 and false_positive_rates.min() > 0.008
    assert [
        SyntheticInput([[logits]]).get_decision(operating_points).people[0].output_index
        for logits in ([2, 6], [-2, 10])
    ] == [0, 1]


@pytest.mark.parametrize(('media_type', 'length', 'expected_fraction'), [('image', 1, 0.5), ('video', 12, 0.3)])
def test_the_generated_output_gets_its_fraction_of_the_false_positives(media_type, length, expected_fraction):
    rng = np.random.default_rng(0)
    samples = [
        SyntheticInput([np.stack([sample_real_logits(rng, length), sample_real_logits(rng, length)], axis=1)])
        for _ in range(1000)
    ]
    operating_points = {media_type: fit_operating_point(samples, output_count=2, fpr=0.1)}
    people = [sample.get_decision(operating_points).people[0] for sample in samples]
    outputs = [person.output_index for person in people if person.margin > 0]
    assert 0.07 <= len(outputs) / len(samples) <= 0.1
    assert np.mean(outputs) == pytest.approx(expected_fraction, abs=0.05)


@pytest.mark.parametrize('fpr', [0.05, 0.2, 0.4])
def test_new_real_videos_are_flagged_at_nearly_the_requested_rate(operating_points, fpr):
    rng = np.random.default_rng(2)
    rate = np.mean(
        [
            SyntheticInput([sample_real_logits(rng, 150)]).get_decision(operating_points, fpr).margin > 0
            for _ in range(300)
        ]
    )
    assert 0.5 * fpr <= rate <= 1.1 * fpr


def make_random_input(seed):
    rng = np.random.default_rng(seed)
    length, tracks = int(rng.choice([8, 40, 150, 400, 2000])), []
    for _ in range(rng.integers(1, 4)):
        track = sample_real_logits(rng, length)
        for value in rng.choice([np.nan, 1, 3, 6], rng.integers(5)):
            start = rng.integers(length)
            track[start : start + int(rng.choice([2, 10, 30, 300]))] += value
        tracks.append(track)
    start = float(rng.choice([0, 0, length / FPS / 3]))
    samplers = [
        FrameSampler(32, start=start, dense=True),
        FrameSampler(5, end=0.8 * length / FPS),
        FrameSampler(None, 3.3, start),
    ]
    return SyntheticInput(tracks, samplers[seed % 3])


@pytest.mark.parametrize('seeds', np.arange(150).reshape(3, -1).tolist(), ids='abc')
class TestProperties:
    def test_a_segment_has_a_flagged_person_and_no_unexamined_gap(self, operating_points, seeds):
        for sample in map(make_random_input, seeds):
            decision, (first, last) = sample.get_decision(operating_points), sample.observations.time_range
            for person, start, end, _ in decision.segments:
                refined_times = [
                    refinement.time
                    for refinement in sample.refined_observations.refinements
                    if refinement.person == person
                ]
                examined_times = [
                    time
                    for time in [*sample.refined_observations.sampled_times.values(), *refined_times]
                    if start <= time <= end
                ]
                assert person in get_flagged_people(decision) and first <= start < end <= last
                assert np.diff([start, *sorted(examined_times), end]).max() <= MAX_GAP_SECONDS + 0.01

    def test_a_lower_fpr_never_flags_more(self, operating_points, seeds):
        for sample in map(make_random_input, seeds):
            strict, default, lenient = (
                set(get_flagged_people(sample.get_decision(operating_points, fpr))) for fpr in (0.01, 0.05, 0.3)
            )
            assert strict <= default <= lenient

    def test_face_order_and_a_json_round_trip_change_nothing(self, operating_points, seeds):
        adapter = TypeAdapter(Observations)
        for sample in map(make_random_input, seeds):
            before = sample.get_decision(operating_points)
            random.Random(0).shuffle(sample.observations.faces)
            sample.observations = adapter.validate_json(adapter.dump_json(sample.observations))
            after = sample.get_decision(operating_points)
            assert (after.margin, get_flagged_people(after), after.segments) == (
                before.margin,
                get_flagged_people(before),
                before.segments,
            )

    def test_the_calibration_statistic_agrees_with_the_verdict(self, operating_points, seeds):
        rule = operating_points['video']
        parameters, threshold = rule.null_distribution.output_parameters, rule.threshold
        for sample in map(make_random_input, seeds):
            statistic = sample.compute_statistic(parameters)
            assert (statistic > threshold) == ((sample.get_decision(operating_points).margin or 0) > 0)


def test_suspicion_is_monotonic_and_exceeds_one_half_for_a_positive_margin():
    suspicions = [compute_suspicion(margin) for margin in (-40, -1, 0, 1e-300, 1, 40)]
    assert np.diff(suspicions).min() > 0 and suspicions[2] == 0.5 and suspicions[-1] <= 1
