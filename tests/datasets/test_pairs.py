import numpy as np
import pytest
from helpers import make_face_store, make_tinted_store

from mmram.datasets import DisturbedFaces, SampleSpec
from mmram.datasets.pair_pool import equalize_face_sizes
from mmram.errors import InputError
from mmram.face_detection.geometry import Face, get_box_area
from mmram.store import FaceStore


def get_green_fraction(image):
    return image[..., 1].mean() / image.mean()


def test_a_deepfake_is_paired_with_a_real_face_of_its_own_group(train_store, tmp_path):
    real, fake = (make_tinted_store(tmp_path / str(label), [70, 71], [label] * 2, tinted=label) for label in (0, 1))
    groups = [dict(real=real, fake=fake, weight=3), dict(real=train_store, fake=train_store)]
    dataset = DisturbedFaces(train_store, [], pairs=dict(deepfake=groups))
    untinted = get_green_fraction(dataset.sources[0].image)
    samples = [dataset[SampleSpec(0, 'deepfake', (seed,))] for seed in range(60)]
    is_tinted = np.array(
        [[get_green_fraction(sample[view]) < untinted - 0.15 for view in ('real', 'deepfake')] for sample in samples]
    )
    assert (is_tinted[:, 0] == is_tinted[:, 1]).all()
    assert is_tinted.mean() == pytest.approx(0.75, abs=0.15)
    assert dataset.get_content_hashes() >= FaceStore(real).get_content_hashes() | FaceStore(fake).get_content_hashes()


def test_both_views_of_a_generated_pair_get_the_same_augmentation(train_store, tmp_path):
    real, fake = (make_face_store(tmp_path / str(label), [(80, label)]) for label in (0, 1))
    pipeline = [dict(type=f'mmram.Shared{name}', prob=1) for name in ('Retouch', 'Caption')]
    pipeline += [dict(type='mmram.SharedAugmentation'), dict(type='mmram.SharedCompression')]
    dataset = DisturbedFaces(train_store, pipeline, pairs=dict(generated_video=[dict(real=real, fake=fake)]))
    samples = [dataset[SampleSpec(0, 'generated_video', (seed,))] for seed in range(4)]
    assert all(np.array_equal(sample['real'], sample['generated']) for sample in samples)
    assert not np.array_equal(samples[0]['real'], samples[1]['real'])


def test_faces_are_downscaled_to_one_box_size():
    faces = [Face(np.zeros((size, size, 3), np.uint8), np.float32([0, 0, size, size])) for size in (400, 90)]
    sizes = [get_box_area(face.box) ** 0.5 for face in equalize_face_sizes(faces, np.random.default_rng(0))]
    assert sizes[0] == pytest.approx(sizes[1], abs=1) and sizes[1] <= 90


def test_a_group_without_faces_of_a_label_is_rejected(train_store, tmp_path):
    real = make_face_store(tmp_path, [(80, 0)])
    with pytest.raises(InputError, match=r'no usable fake face\. Prepare it with --label fake --split train'):
        DisturbedFaces(train_store, [], pairs=dict(deepfake=[dict(real=real, fake=real)]))
    with pytest.raises(InputError, match="pairs has the key 'swap'"):
        DisturbedFaces(train_store, [], pairs=dict(swap=[]))
