import sys
from itertools import chain

import build_detector
import numpy as np
import pytest
import torch
from detector_build.data import DataBuilder
from detector_build.linear_probes import fit_correction
from detector_build.manifest import FileSet, Manifest
from helpers import make_small_face
from PIL import Image

from mmram.apis import load_config
from mmram.detectors.calibration_file import Calibration
from mmram.detectors.saved_model import SavedModel
from mmram.errors import InputError
from mmram.media.loading import compute_content_hash
from mmram.models.checkpoint import read_safetensors

MANIFEST = """
real.people = {cropped = true, half = 0, file_count = 4, weights = [1, 1, 1]}
deepfakes.swaps = {cropped = true}
generated_images.kept = {cropped = true, fold = 0}
generated_images.missing = {fold = 1}
generated_videos.frames = {cropped = true}

[[calibration]]
cropped = true
sources.people = {half = 1, file_count = 59}
sources.retouched = {paths = ['people'], half = 1, file_count = 2, cropped = true, transform = 'retouch'}
"""
FIRST_STAGE = """
_base_ = 'mmram::rae_general.py'
model = dict(img_size=28, backbone=dict(depth=1, frozen_blocks=0))
train_cfg = dict(max_epochs=1)
train_dataloader = dict(num_workers=0, batch_sampler=dict(steps=1))
"""


def write_faces(directory, seeds):
    directory.mkdir(parents=True)
    for seed in seeds:
        Image.fromarray(make_small_face(seed)[0]).save(directory / f'{seed}.png')


def test_one_command_prepares_trains_packs_and_calibrates(tmp_path, monkeypatch):
    corpus, output_directory = tmp_path / 'corpus', tmp_path / 'shipped'
    write_faces(corpus / 'people', range(140))
    for index, name in enumerate(['swaps/real', 'swaps/fake', 'kept', 'frames']):
        write_faces(corpus / name, [200 + 2 * index, 201 + 2 * index])
    (tmp_path / 'manifest.toml').write_text(MANIFEST)
    (tmp_path / 'first_stage.py').write_text(FIRST_STAGE)
    cfg = load_config('rae_general_experts', {'first_stage': 'first_stage.py', 'model.head.likeness_axes': 4})
    probes = cfg.probes
    view_lists = [term.views for term in probes.generated + probes.whole_face]
    view_lists += [probes.retouch_correction.retouched, probes.retouch_correction.unchanged, probes.identity_embedding]
    for view_config in chain(*view_lists):
        view_config.pair_count = 12
    cfg.dump(tmp_path / 'small.py')
    arguments = 'small.py --corpus corpus --out shipped --manifest manifest.toml --leave-out 1 --work-dir run'
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'argv', ['build_detector.py', *arguments.split()])
    build_detector.main()

    weights = read_safetensors(output_directory / 'model.safetensors')
    assert all('lora_' in name or name.startswith('head.') for name in weights)
    assert weights['head.generated.weight'].any() and weights['head.whole_face.weight'].any()
    packed = SavedModel.open(output_directory, shipped=True)
    assert packed.crop_rule.antialias and packed.description.flip_images
    fake_hashes = {compute_content_hash(path) for name in ('swaps', 'kept') for path in (corpus / name).rglob('*.png')}
    assert fake_hashes <= set(packed.description.trained_on)
    faces = np.stack([np.asarray(Image.fromarray(make_small_face(seed)[0]).resize((28, 28))) for seed in range(3)])
    outputs = packed.build_classifier()(torch.tensor(faces))
    embeddings = outputs['embedding']
    assert embeddings[0] @ embeddings[2] > embeddings[0] @ embeddings[1]  # the two portraits alternate
    trained = SavedModel.open(tmp_path / 'run/fold-1/epoch_1.pth').build_classifier()(torch.tensor(faces))
    assert outputs['patch_logits'][:, :1].equal(trained['patch_logits'])
    [distribution] = Calibration.model_validate_json(packed.calibration_path.read_text()).null_distributions
    assert {name: len(values) for name, values in distribution.statistics.items()} == {'people': 59, 'retouched': 2}


def test_the_halves_of_a_set_share_no_group(tmp_path):
    (tmp_path / 'set').mkdir()
    for person in range(20):
        for frame in range(3):
            (tmp_path / f'set/person{person}_{frame}.jpg').touch()
    first, second = (
        [path.stem.split('_')[0] for path in FileSet(group='.*_', half=half).select_files(tmp_path, 'set')]
        for half in (0, 1)
    )
    assert first and second and len(first + second) == 60 and not set(first) & set(second)
    assert len(FileSet(group='.*_', files_per_group=2, pattern='person1').select_files(tmp_path, 'set')) == 22


def test_the_shipped_manifest_is_valid_and_a_missing_set_is_named(tmp_path):
    manifest = Manifest.read(build_detector.DEFAULT_MANIFEST)
    with pytest.raises(InputError, match=r'needs the directory .*celebahq'):
        manifest.real['celebahq'].select_files(tmp_path, 'celebahq')


def test_a_correction_shifts_only_the_targeted_features():
    unchanged, targeted = torch.randn(2, 500, 8, generator=torch.Generator().manual_seed(0)) + 5
    targeted[:, 3] += 20
    weight, bias = fit_correction(unchanged, targeted, offset=-3, target_weight=2, ridge=0.3)
    assert (targeted @ weight + bias).mean() == pytest.approx(-3, abs=0.1)
    assert (unchanged @ weight + bias).abs().mean() < 0.2


def test_a_clip_that_the_reused_backbone_saw_does_not_calibrate_it(tmp_path, capsys):
    write_faces(tmp_path / 'people', range(3))
    manifest = Manifest(
        real={}, deepfakes={}, generated_images={}, generated_videos={}, calibration=[{'sources': {'people': {}}}]
    )
    trained_hashes = {compute_content_hash(tmp_path / 'people/1.png')}
    [(directory, _)] = DataBuilder(
        manifest, tmp_path, tmp_path / 'data', None, trained_hashes
    ).prepare_calibration_sources()
    assert sorted(path.resolve().name for path in directory.iterdir()) == ['0.png', '2.png']
    assert '1 files of calibration/0/people are excluded' in capsys.readouterr().out
