import cv2
import numpy as np
import pytest
from helpers import make_small_face

from mmram.datasets.transforms import SharedAugmentation, StructureDisturbance, TextureDisturbance
from mmram.datasets.transforms.structure import sample_landmarks
from mmram.datasets.transforms.texture import blend_images
from mmram.face_detection.geometry import get_image_box
from mmram.face_detection.landmarks import FLIP_INDICES

SEEDS = range(24)


def make_results(view_type, seed):
    image, landmarks = make_small_face(seed)
    rng = np.random.default_rng(seed)
    return dict(img=image, box=get_image_box(image), landmarks=landmarks, side=112, kind=view_type, rng=rng)


def test_equation_1():
    rng = np.random.default_rng(0)
    inner, outer = rng.integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    mask = rng.random((8, 8), np.float32)
    assert (
        np.abs(blend_images(inner, outer, mask) - (mask[..., None] * inner + (1 - mask[..., None]) * outer)).max()
        <= 0.51
    )


@pytest.mark.parametrize(
    ('view_type', 'transform'),
    [
        ('texture', TextureDisturbance()),
        ('texture', TextureDisturbance(shift=0.03, scale=0.05, strengths=(0.25, 1))),
        ('structure', StructureDisturbance()),
    ],
)
def test_a_disturbed_view_equals_its_target_outside_its_mask(view_type, transform):
    for seed in SEEDS:
        views = transform(make_results(view_type, seed))
        outside = views['mask'] == 0
        assert 0 < outside.mean() < 1
        assert np.array_equal(views['disturbed'][outside], views['target'][outside])
        assert not np.array_equal(views['disturbed'], views['target'])


def test_the_texture_target_is_the_outer_image_which_is_augmented_half_the_time():
    augmented = []
    for seed in SEEDS:
        views = TextureDisturbance()(make_results('texture', seed))
        assert np.array_equal(views['target'], views['img'])
        augmented.append(not np.array_equal(views['target'], make_small_face(seed)[0]))
    assert 6 <= sum(augmented) <= 18


def test_the_literal_real_view_is_the_plain_face():
    for seed in SEEDS:
        views = TextureDisturbance(outer_is_real=False)(make_results('texture', seed))
        assert np.array_equal(views['img'], make_small_face(seed)[0])


def test_the_texture_mask_is_soft_and_covers_the_nose():
    for seed in SEEDS:
        views = TextureDisturbance()(make_results('texture', seed))
        x, y = views['landmarks'][30].astype(int)
        assert views['mask'][y, x] > 250 and len(np.unique(views['mask'])) > 100


def test_no_two_circles_mirror_each_other():
    for seed in range(200):
        selected = sample_landmarks(np.arange(81), 6, np.random.default_rng(seed))
        assert len(set(selected)) == 6
        assert all(FLIP_INDICES[index] == index or FLIP_INDICES[index] not in selected for index in selected)


def test_a_circle_has_the_papers_radius_and_is_filled_by_telea():
    for seed in SEEDS:
        views = StructureDisturbance(circles=(1, 1))(make_results('structure', seed))
        assert (np.ptp(np.argwhere(views['mask']), axis=0).max() / 2) in (112 / 16, 112 / 14)
        assert np.array_equal(views['disturbed'], cv2.inpaint(views['target'], views['mask'], 3, cv2.INPAINT_TELEA))


def test_shared_augmentation_has_the_same_parameters_for_every_view():
    flip_count = 0
    for seed in SEEDS:
        views = make_results('texture', seed)
        mask = np.zeros(views['img'].shape[:2], np.uint8)
        mask[:, 0] = 255
        views = SharedAugmentation()(views | dict(disturbed=views['img'].copy(), target=views['img'].copy(), mask=mask))
        assert np.array_equal(views['img'], views['disturbed']) and np.array_equal(views['img'], views['target'])
        flip_count += bool(views['mask'][0, -1])
    assert 6 <= flip_count <= 18
