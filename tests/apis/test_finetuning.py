"""Fine-tuning from a saved model, and training with custom modules."""

from contextlib import chdir

import numpy as np
import pytest
import torch
from helpers import get_cli_error, make_face_store, make_tinted_store, run_cli, write_tiny_config

from mmram.apis import DeepfakeInferencer, calibrate, export, load_config, test_detector, train
from mmram.datasets import DisturbedFaces, SampleSpec
from mmram.detectors import load_detector
from mmram.detectors.loading import open_saved_model
from mmram.errors import InputError
from mmram.models.checkpoint import read_checkpoint, read_safetensors
from mmram.store import FaceStore

QUICK_OPTIONS = ['train_dataloader.batch_size=8', 'optim_wrapper.dtype=float32', 'log_level=ERROR']


def test_finetuning_an_export_learns_and_inherits_its_training_hashes(tmp_path, trained_model, train_store):
    reals, fakes = (
        make_tinted_store(tmp_path / str(label), range(20 + 4 * label, 24 + 4 * label), [label] * 4, tinted=0)
        for label in range(2)
    )
    test = make_tinted_store(tmp_path / 'test', range(40, 52), [0] * 6 + [1] * 6, 'test', tinted=0)
    parent = export(trained_model[1], tmp_path / 'parent', training_hashes=True)
    options = [*QUICK_OPTIONS, 'train_dataloader.batch_sampler.steps=40', 'optim_wrapper.optimizer.lr=5e-3']
    assert '--from general' in get_cli_error(
        'train', 'finetune', '--data', reals, fakes, '--work-dir', tmp_path / 'run'
    )
    run_cli(
        'train',
        'finetune',
        '--from',
        parent,
        '--data',
        reals,
        fakes,
        '--work-dir',
        tmp_path / 'run',
        '--cfg-options',
        *options,
    )

    tuned = tmp_path / 'run/epoch_1.pth'
    before, after = (test_detector(model, [test], tmp_path)['test']['video_auc'] for model in (parent, tuned))
    assert before < 50 and after > 90
    name = 'backbone.net.patch_embed.proj.weight'
    assert torch.equal(*(read_checkpoint(path)['state_dict'][name] for path in (tuned, trained_model[1])))
    new_hashes = FaceStore(reals).get_content_hashes() | FaceStore(fakes).get_content_hashes()
    calibrate(tuned, test, fpr=0.4)
    inferencer = DeepfakeInferencer(export(tuned, tmp_path / 'again', training_hashes=True))
    assert inferencer.model.training_hashes == load_detector(parent).training_hashes | new_hashes
    assert inferencer(test.parent / 'media/51-0.png', cropped=True)[0]['verdict'] == 'fake'


def test_initial_model_with_another_backbone_is_rejected(tmp_path, trained_model, train_store):
    assert 'built on test_vit' in get_cli_error(
        'train', 'rae_vitti_cpu', '--from', trained_model[1], '--data', train_store
    )


def test_shipped_detector_is_tuned_and_keeps_its_probes(tmp_path, train_store):
    options = {'train_dataloader.batch_sampler.steps': 1, 'train_dataloader.batch_size': 2, 'log_level': 'ERROR'}
    cfg = load_config('finetune', options | {'work_dir': str(tmp_path), 'optim_wrapper.dtype': 'float32'})
    tuned, parent = open_saved_model(train(cfg, [train_store], start='general')), open_saved_model('general')
    old, new = read_safetensors(parent.weights_path), read_checkpoint(tuned.weights_path)['state_dict']
    changed = {name.split('.')[1] for name in old if not new[name].equal(old[name])}
    assert changed == {'net', 'altered'} and (tuned.crop_rule, tuned.description.output_names[1]) == (
        parent.crop_rule,
        'generated',
    )
    assert set(tuned.description.trained_on) == {
        *parent.description.trained_on,
        *FaceStore(train_store).get_content_hashes(),
    }
    tuned.weights_path.unlink()


def test_generated_face_and_its_real_partner_are_degraded_alike(tmp_path, train_store):
    pipeline = [dict(type='mmram.SharedAugmentation', augmentations=[dict(type='ToGray', p=0.5)])]
    faces = DisturbedFaces(train_store, pipeline, generated=make_tinted_store(tmp_path, [60], [1]))
    samples = [faces[SampleSpec(0, 'generated', (seed,))] for seed in range(12)]
    greys = {tuple(not np.ptp(view, axis=2).any() for view in sample.values()) for sample in samples}
    assert greys == {(True, True), (False, False)}


def test_donor_is_a_generated_face_and_stays_inside_its_mask(tmp_path, train_store):
    pipeline, sample_spec = (
        [dict(type='mmram.DonorDisturbance', regions=('eyes',), sides=(40, 60))],
        SampleSpec(0, 'donor', (0,)),
    )
    with pytest.raises(InputError, match='generated faces'):
        DisturbedFaces(train_store, pipeline)[sample_spec]
    sample = DisturbedFaces(train_store, pipeline, generated=make_face_store(tmp_path, [(61, 1, 'train')]))[sample_spec]
    changes = np.abs(sample['disturbed'].astype(int) - sample['real']).max(axis=2)
    assert changes[sample['mask'] == 255].mean() > 10 and changes[sample['mask'] == 0].max() <= 2
    assert not sample['mask'][170:].any()


@pytest.mark.parametrize('mask_value', [True, np.uint8(1), 1.0, np.uint8(255)])
def test_boolean_and_unit_masks_are_scaled_to_255(train_store, mask_value):
    def blank_square(results):
        mask = np.zeros(results['img'].shape[:2], np.asarray(mask_value).dtype)
        mask[20:60, 20:60] = mask_value
        return results | {
            'disturbed': np.where(mask[..., None], 0, results['img']),
            'target': results['img'],
            'mask': mask,
        }

    mask = DisturbedFaces(train_store, [blank_square])[0]['mask']
    assert (mask.dtype, mask.max(), mask.min()) == (np.uint8, 255, 0)


def test_custom_imports_finds_a_module_in_the_working_directory(tmp_path):
    (tmp_path / 'beside_the_config.py').write_text('open("imported", "w").close()')
    config = write_tiny_config(tmp_path, custom_imports=dict(imports=['mmram.registry', 'beside_the_config']))
    with chdir(tmp_path):
        load_config(config)
    assert (tmp_path / 'imported').exists()
