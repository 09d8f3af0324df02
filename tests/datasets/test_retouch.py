import cv2
import numpy as np
from helpers import make_small_face

from mmram.datasets.transforms import SharedCaption, SharedRetouch


def make_results(seed):
    image, landmarks = make_small_face(0)
    box = np.concatenate([landmarks.min(axis=0), landmarks.max(axis=0)])
    return dict(img=image, disturbed=image.copy(), box=box, landmarks=landmarks, rng=np.random.default_rng(seed))


def test_retouching_smooths_the_cheek_of_every_view_and_spares_the_background():
    image, landmarks = make_small_face(0)
    x, y = landmarks[[2, 31, 41]].mean(axis=0).astype(int)
    retouched = [SharedRetouch(prob=1)(make_results(seed)) for seed in range(8)]
    assert all(np.array_equal(views['img'], views['disturbed']) for views in retouched)
    assert all(np.abs(views['img'][-3:, :3] - image[-3:, :3].astype(int)).max() <= 1 for views in retouched)
    original, *smoothed = (
        cv2.Laplacian(view, cv2.CV_32F)[y - 3 : y + 3, x - 3 : x + 3].std()
        for view in (image, *(views['img'] for views in retouched))
    )
    assert max(smoothed) < original and np.mean(smoothed) < 0.85 * original


def test_a_face_without_landmarks_is_not_retouched():
    results = make_results(0) | {'landmarks': None}
    assert SharedRetouch(prob=1)(results)['img'] is results['img']


def test_a_caption_is_drawn_on_a_copy_of_every_view():
    results = make_results(0)
    views = SharedCaption(prob=1)(results)
    assert np.array_equal(results['img'], make_small_face(0)[0])
    assert np.array_equal(views['img'], views['disturbed'])
    assert 0 < (views['img'] != results['img']).any(axis=2).mean() < 0.3
