from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    INPUT_SIZE,
    get_cli_error,
    list_hidden_files,
    make_face_store,
    make_small_face,
    make_tiny_config,
    run_cli,
    run_until_killed,
    simulate_full_disk,
)
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from mmram.apis import DeepfakeInferencer, calibrate, export, exporting, train
from mmram.errors import InputError
from mmram.face_detection.geometry import resize_square
from mmram.models.backbones import peft
from mmram.models.checkpoint import read_checkpoint

VIDEO = np.stack([make_small_face(2 * n)[0] for n in range(3)])


def predict_video(model):
    return DeepfakeInferencer(model)(VIDEO, cropped=True, channel_order='rgb', frames=3)[0] | {
        'model': None,
        'model_sha256': None,
    }


def test_the_checkpoint_the_export_and_onnx_agree(checkpoint, tmp_path):
    calibrate(checkpoint, make_face_store(tmp_path, [(300 + n, 0, 'val', 3) for n in range(5)], frames=3), fpr=0.5)
    run_cli('export', checkpoint, '--out', directory := tmp_path / 'served', '--onnx')
    assert {path.name for path in directory.iterdir()} == {
        'mmram.json',
        'model.safetensors',
        'calibration.json',
        'model.onnx',
    }
    assert {name.split('.')[0] for name in load_file(directory / 'model.safetensors')} == {
        'backbone',
        'head',
        'data_preprocessor',
    }
    assert predict_video(directory) == predict_video(checkpoint) and predict_video(directory)['verdict']

    session, faces = (
        onnxruntime.InferenceSession(directory / 'model.onnx'),
        np.stack([resize_square(x, INPUT_SIZE) for x in VIDEO]),
    )
    expected = [frame['score'] for frame in predict_video(checkpoint)['frames']]
    for count in (1, 3):
        assert session.run(['scores'], {'faces': faces[:count]})[0] == pytest.approx(expected[:count], abs=1e-3)


def test_the_patch_head_runs_in_onnx(tmp_path, train_store):
    checkpoint = train(make_tiny_config(tmp_path, model__head__type='mmram.PatchHead'), [train_store])
    session = onnxruntime.InferenceSession(export(checkpoint, tmp_path / 'served', onnx=True) / 'model.onnx')
    [scores] = session.run(['scores'], {'faces': np.stack([resize_square(x, INPUT_SIZE) for x in VIDEO])})
    assert scores == pytest.approx([frame['score'] for frame in predict_video(checkpoint)['frames']], abs=1e-4)


def test_adapters_are_merged_and_no_pretrained_weights_are_referenced(tmp_path, train_store):
    cfg = make_tiny_config(tmp_path, model__backbone__tune='lora', optim_wrapper__optimizer__lr=1)
    directory = export(checkpoint := train(cfg, [train_store]), tmp_path / 'served')
    assert not any('lora' in name for name in load_file(directory / 'model.safetensors'))
    assert 'pretrained' not in (directory / 'mmram.json').read_text()
    assert predict_video(directory)['score'] == pytest.approx(predict_video(checkpoint)['score'], abs=1e-4)


def test_a_hugging_face_repository(checkpoint, tmp_path, monkeypatch):
    repository, commit = tmp_path / 'hub/models--lab--detector', 'a' * 40
    export(checkpoint, repository / 'snapshots' / commit)
    (repository / 'refs').mkdir()
    (repository / 'refs/main').write_text(commit)
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path / 'hub'))
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', True)
    assert predict_video('hf-hub:lab/detector') == predict_video(checkpoint)
    with pytest.raises(InputError, match='cannot be downloaded'):
        predict_video('hf-hub:lab/other')


def test_loading_is_strict_and_an_export_overwrites_nothing(checkpoint, tmp_path):
    directory = export(checkpoint, tmp_path / 'served')
    assert 'not an empty directory' in get_cli_error('export', checkpoint, '--out', directory)
    weights = {name: tensor.clone() for name, tensor in load_file(directory / 'model.safetensors').items()}
    del weights['head.fc.bias']
    save_file(weights, directory / 'model.safetensors')
    with pytest.raises(InputError, match=r'head\.fc\.bias'):
        predict_video(directory)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_with_a_pickled_class_is_rejected(checkpoint, tmp_path, trained_model, test_store):
    torch.save(read_checkpoint(checkpoint) | {'extra': FileCreatingPickle(tmp_path / 'ran')}, checkpoint)
    assert 'rejected' in get_cli_error('predict', checkpoint, checkpoint)
    assert 'rejected' in get_cli_error('test', trained_model[0], checkpoint, '--data', test_store)
    assert not (tmp_path / 'ran').exists()


def test_a_truncated_checkpoint_is_named(checkpoint, tmp_path):
    checkpoint.write_bytes(checkpoint.read_bytes()[:9999])
    assert 'truncated' in get_cli_error('export', checkpoint, '--out', tmp_path / 'served')
    assert not (tmp_path / 'served').exists()


def test_an_export_that_would_score_differently_is_not_written(tmp_path, train_store, monkeypatch):
    checkpoint = train(
        make_tiny_config(tmp_path, model__backbone__tune='lora', optim_wrapper__optimizer__lr=1), [train_store]
    )
    merge = peft.merge_lora_adapters

    def merge_without_adapters(model):
        for name, weight in model.named_parameters():
            if 'lora_up' in name:
                weight.zero_()
        merge(model)

    monkeypatch.setattr(peft, 'merge_lora_adapters', merge_without_adapters)
    assert 'thresholds would not hold' in get_cli_error('export', checkpoint, '--out', tmp_path / 'served')
    assert not (tmp_path / 'served').exists()


def test_sigkill_a_full_disk_and_a_concurrent_writer_leave_no_partial_export(checkpoint, tmp_path, monkeypatch):
    out = tmp_path / 'served'
    run_until_killed('import mmram.apis.exporting as e; e._check_scores = die', 'export', checkpoint, '--out', out)
    assert list_hidden_files(tmp_path) and not out.exists()
    with simulate_full_disk():
        assert 'served cannot be saved' in get_cli_error('export', checkpoint, '--out', out)
    assert not list_hidden_files(tmp_path) and not out.exists()

    def create_output_concurrently(*_):
        out.mkdir()
        (out / 'theirs').touch()

    monkeypatch.setattr(exporting, '_check_scores', create_output_concurrently)
    assert 'served cannot be saved' in get_cli_error('export', checkpoint, '--out', out)
    assert [path.name for path in out.iterdir()] == ['theirs']
