import cv2
import numpy as np
import pytest
from helpers import make_small_face

from mmram.datasets import DisturbedFaces
from mmram.datasets.transforms import MirrorDisturbance, MouthDisturbance, ResolutionDisturbance, SharedCompression
from mmram.datasets.transforms.warping import find_nearest_pose, match_colors, warp_to_landmarks
from mmram.face_detection.landmarks import FLIP_INDICES


def test_warping_brings_a_landmark_to_its_counterpart():
    (image, points), (other, target_points) = make_small_face(0), make_small_face(1)
    dot = cv2.circle(np.zeros_like(image), points[30].round().astype(int), 2, (255, 255, 255), cv2.FILLED)
    warped = warp_to_landmarks(dot, points[:68], target_points[:68], np.array(other.shape[1::-1]), nonrigid_weight=1)
    assert np.argwhere(warped[..., 0] > 127).mean(axis=0)[::-1] == pytest.approx(target_points[30], abs=2)


def test_colors_are_matched_only_under_the_mask():
    inner, outer = np.full((2, 60, 60, 3), (200, 120, 100), np.uint8)
    outer[:], outer[:, 45:] = (100, 90, 140), 0
    mask = np.pad(np.full((30, 20), 255, np.uint8), ((15, 15), (15, 25)))
    assert match_colors(inner, outer, mask, 0.1)[30, 25].tolist() == pytest.approx([100, 90, 140], abs=6)


def test_the_donor_is_the_source_with_the_nearest_pose(train_store):
    sources, rng = DisturbedFaces(train_store, []).sources, np.random.default_rng(0)
    assert [find_nearest_pose(3 * make_small_face(n)[1] + 7, sources, 24, rng) % 2 for n in (0, 1)] == [0, 1]


@pytest.mark.parametrize('view_type', ['swap', 'mouth', 'resolution', 'average', 'mirror'])
def test_a_resynthesized_view_equals_its_target_outside_its_mask(train_store, view_type):
    for views in DisturbedFaces(train_store, [dict(type=f'mmram.{view_type.title()}Disturbance')]).sample_examples(
        6, [view_type]
    ):
        outside = cv2.dilate(views['mask'], np.ones((7, 7), np.uint8)) == 0  # resizing spreads an edge
        assert outside.any() and np.array_equal(views['disturbed'][outside], views['real'][outside])
        assert not np.array_equal(views['disturbed'], views['real'])


def apply_disturbance(transform, seed=0, sources=None, image=None):
    face, landmarks = make_small_face(0)
    results = dict(img=face if image is None else image, landmarks=landmarks, sources=sources)
    return transform.transform(results | dict(kind=transform.kind, rng=np.random.default_rng(seed)))


def test_a_mouth_disturbance_covers_the_lips_and_spares_the_eyes(train_store):
    x, y = make_small_face(0)[1].round().astype(int).T
    for seed in range(6):
        mask = apply_disturbance(MouthDisturbance(), seed, DisturbedFaces(train_store, []).sources)['mask']
        assert mask[y[66], x[66]] > 200 and not mask[y[36:48], x[36:48]].any()


def test_a_resolution_disturbance_loses_detail_under_its_mask():
    views = apply_disturbance(ResolutionDisturbance())
    before, after = (
        cv2.Laplacian(views[key], cv2.CV_32F)[views['mask'] > 250].std() for key in ('target', 'disturbed')
    )
    assert after < 0.7 * before


def test_a_mirror_disturbance_copies_a_mark_to_the_other_side():
    image, landmarks = make_small_face(0)
    (x, y), (other_x, other_y) = (
        (landmarks[48] + landmarks[41]) / 2,
        (landmarks[FLIP_INDICES[48]] + landmarks[FLIP_INDICES[41]]) / 2,
    )
    marked = cv2.circle(image.copy(), (int(x), int(y)), 3, (0, 0, 0), cv2.FILLED)
    plain, changed = (
        apply_disturbance(MirrorDisturbance(), image=variant)['disturbed'][int(other_y), int(other_x)]
        for variant in (image, marked)
    )
    assert changed.mean() < 0.75 * plain.mean()


def test_views_share_their_compression_and_a_higher_crf_loses_more():
    image, errors = np.ascontiguousarray(make_small_face(0)[0][:95, :95]), []
    for crf in (15, 40):
        views = dict(img=image, disturbed=image.copy(), target=image, rng=np.random.default_rng(0))
        views = SharedCompression(video=1, crf=(crf, crf)).transform(views)
        assert np.array_equal(views['img'], views['disturbed']) and views['target'] is views['img']
        errors.append(np.abs(views['img'] - image.astype(int)).mean())
    assert errors[0] < 6 and errors[0] < errors[1]
