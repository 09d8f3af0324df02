"""Fitting a calibration's parameters to synthetic observations whose parameters are known."""

import math

import numpy as np
import pytest

from mmram.inference.postprocessing.fitting import compute_input_statistic, fit_output_parameters
from mmram.inference.postprocessing.observations import (
    SCORING_REVISION,
    FaceObservation,
    Observations,
    RefinementResult,
)

BOX = (0, 0, 100, 100)


def make_observations(frame_logits, blur=0.01):
    """Return one person with a tuple of logits in each frame, at two frames a second."""
    faces = [
        FaceObservation(frame, frame / 2, 1, BOX, blur, tuple(logits)) for frame, logits in enumerate(frame_logits)
    ]
    media_type = 'image' if len(faces) == 1 else 'video'
    return Observations(media_type, (0, len(faces) / 2), {face.frame: face.time for face in faces}, faces)


def fit_slope(true_slope, frame_count, person_count=200):
    rng = np.random.default_rng(0)
    inputs = [
        make_observations([[-2 + true_slope * math.log(blur / 0.01) + rng.normal(0, 0.1)]] * frame_count, blur)
        for blur in rng.uniform(0.006, 0.02, person_count)
    ]
    return fit_output_parameters([inputs], 1, 32, 0.05)[0].blur_slope


@pytest.mark.parametrize(
    ('true_slope', 'frame_count', 'expected'), [(1.5, 1, 1.5), (1.5, 4, 1.5), (-1, 4, -1), (-1, 1, 0)]
)
def test_slope_is_recovered_and_is_never_negative_for_images(true_slope, frame_count, expected):
    assert fit_slope(true_slope, frame_count) == pytest.approx(expected, abs=0.06)


def test_slope_is_zero_for_fewer_than_100_people():
    assert fit_slope(1.5, 1, person_count=99) == 0


@pytest.mark.parametrize(('frame_count', 'generated_fraction'), [(1, 0.5), (3, 0.3)])
def test_offsets_split_the_false_positive_rate_between_the_outputs(frame_count, generated_fraction):
    logits = np.random.default_rng(0).normal([-2, -6], [1, 2], (1000, 2))
    inputs = [make_observations([row] * frame_count) for row in logits]
    offset = fit_output_parameters([inputs], 2, 3, 0.2)[1].threshold_offset
    quantiles = [
        np.quantile(column, 1 - 0.2 * fraction)
        for column, fraction in zip(logits.T, (1 - generated_fraction, generated_fraction), strict=True)
    ]
    assert offset == pytest.approx(quantiles[1] - quantiles[0], abs=0.1)


def test_tied_logits_each_count_as_a_sample():
    tied = [*[-5.0] * 900, *np.linspace(0, 10, 100)]  # 2.5% of them exceed 7.5
    inputs = [make_observations([[0, logit]]) for logit in tied]
    assert fit_output_parameters([inputs], 2, 32, 0.05)[1].threshold_offset == pytest.approx(7.5, abs=0.11)


def test_each_output_of_three_gets_an_offset():
    inputs = [make_observations([[0, 1, 2]])] * 10
    offsets = [parameters.threshold_offset for parameters in fit_output_parameters([inputs], 3, 32, 0.05)]
    assert offsets == pytest.approx([0, 1, 2])


def test_inputs_without_a_finite_statistic_leave_the_offsets_finite():
    face = FaceObservation(1, 2, 1, BOX, 0.01, (0, 0))
    absences = [RefinementResult(1, round(2 + step, 3), None) for step in (-0.9, -0.45, 0.45, 0.9)]
    brief = Observations('video', (0, 20), {frame: 2 * frame for frame in range(10)}, [face], absences)
    parameters = fit_output_parameters([[*[brief] * 50, make_observations([[0, 1]] * 4)]], 2, 32, 0.05)
    assert compute_input_statistic(brief, parameters, 32) == -math.inf
    assert parameters[1].threshold_offset == pytest.approx(1)


def test_the_statistic_changes_only_with_the_revision():
    """Stored calibrations are valid for one revision. If this fails, raise it and rebuild the shipped calibration."""
    rng = np.random.default_rng(0)
    inputs = [
        make_observations(rng.normal(rng.normal(-2, 1, 2), 0.5, (12, 2)), rng.uniform(0.005, 0.03)) for _ in range(100)
    ]
    parameters = fit_output_parameters([inputs], 2, 32, 0.05)
    parameters[1] = parameters[1].model_copy(update={'threshold_offset': 0.2056377})  # a calibration stores its own
    short_fake = make_observations([[-3, -3]] * 8 + [[4, -3]] * 4 + [[-3, -3]] * 8)
    crowd = [*short_fake.faces, *(face._replace(person=2, logits=(-4, -4)) for face in short_fake.faces)]
    cases = [*inputs[:2], short_fake, Observations('video', short_fake.time_range, short_fake.sampled_times, crowd)]
    actual = [compute_input_statistic(observations, parameters, 32) for observations in cases]
    assert (SCORING_REVISION, actual) == (2, pytest.approx([-1.965565, -2.619565, 3.609821, 3.304389], abs=1e-5))


def test_a_source_that_is_hard_for_one_output_leaves_the_other_outputs_threshold():
    rng = np.random.default_rng(0)
    sources = [rng.normal([4 * (index == 0), 0], 1, (300, 2)) for index in range(8)]
    inputs = [[make_observations([row]) for row in source] for source in sources]
    altered_threshold = np.quantile(sources[0][:, 0], 0.95)
    generated_threshold = altered_threshold + fit_output_parameters(inputs, 2, 32, 0.05)[1].threshold_offset
    assert np.mean(np.concatenate(sources)[:, 1] > generated_threshold) == pytest.approx(0.025, abs=0.008)
