"""Validation of untrusted model descriptions, and models with user-defined heads."""

import copy
import json
import random
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    REPOSITORY_ROOT,
    get_cli_error,
    make_face_store,
    make_small_face,
    make_tiny_config,
    read_json_lines,
    run_cli,
    run_python,
    write_tiny_config,
)

from mmram.apis import train
from mmram.detectors import load_detector
from mmram.errors import InputError
from mmram.media.images import write_png

audit_logs = []  # while it holds a list, the audit hook appends each opened file and each network call to it
sys.addaudithook(
    lambda event, arguments: (
        audit_logs
        and event in ('open', 'socket.connect', 'socket.getaddrinfo', 'subprocess.Popen')
        and audit_logs[0].append((event, str(arguments[0])))
    )
)


@pytest.fixture
def export_directory(tmp_path):
    return shutil.copytree(REPOSITORY_ROOT / 'tests/released/0.1.0/export', tmp_path / 'model')


def read_description(directory):
    return json.loads((directory / 'mmram.json').read_text())


def load_scorer(directory, description):
    (directory / 'mmram.json').write_text(json.dumps(description))
    return load_detector(directory, engine='torch').scorer


def replace_value(description, path, value):
    node = description = copy.deepcopy(description)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return description


@pytest.mark.parametrize(
    ('path', 'value', 'cause'),
    [
        ('model.head', dict(type='shutil.rmtree'), 'no registered head'),
        ('model.head', dict(type='ArcFaceClsHead', margins='secret'), 'no registered head'),
        ('model.head', dict(type='mmram.RAE'), 'no registered head'),
        ('model.backbone', dict(type='LoRAModel', module=dict(type='mmram.TimmEncoder')), 'backbone.module'),
        ('model.backbone', dict(type='TIMMBackbone', model_name='resnet18', pretrained=True), 'no registered backbone'),
        ('model.backbone.model_name', 'hf-hub:someone/something', 'backbone.model_name'),
        ('model.backbone.checkpoint_path', 'secret', 'backbone.checkpoint_path'),
        ('model.backbone.embed_dim', 16_000, 'far larger'),
        ('model.img_size', 8000, 'img_size'),
        ('margin', '0.15', 'margin'),
        ('version', 9, 'later mmram'),
    ],
)
def test_a_disallowed_value_is_rejected_with_its_key(export_directory, path, value, cause):
    with pytest.raises(InputError, match=cause):
        load_scorer(export_directory, replace_value(read_description(export_directory), path.split('.'), value))


def iterate_paths(node, path=()):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (*path, key)
        yield from iterate_paths(node[key], (*path, key))


def test_a_mutated_description_gives_a_model_or_one_message_and_opens_nothing_else(export_directory, tmp_path):
    (secret := tmp_path / 'secret').touch()
    values = [None, True, -1, 0, 1, 3, 64, 1000, 10**9, 0.5, float('nan'), '', 'x', str(secret), 'http://127.0.0.1:1/']
    values += [[], [1, 2, 3], {}, 'ResNet', 'mmram.ClassificationHead', 'vit_gigantic_patch14_224', 'resnet18']
    values += [dict(type='Pretrained', checkpoint=str(secret)), dict(file=str(secret)), dict(type='ResNet', depth=18)]
    keys = ['pretrained', 'init_cfg', 'pretrained_cfg_overlay', 'norm_cfg', 'arch', 'layers', 'mlp_ratio', 'reg_tokens']
    original, rng, loaded_count, events = read_description(export_directory), random.Random(0), 0, []
    paths = [*iterate_paths(original), *(('model', part, key) for part in ('backbone', 'head') for key in keys)]
    audit_logs.append(events)
    try:
        for _ in range(400):
            try:
                scorer = load_scorer(export_directory, replace_value(original, rng.choice(paths), rng.choice(values)))
            except InputError as error:
                assert '\n' not in str(error) and len(str(error)) < 700
            else:
                loaded_count += 1
                assert (
                    0 <= scorer(np.zeros((1, scorer.crop_rule.size, scorer.crop_rule.size, 3), np.uint8)).scores[0] <= 1
                )
    finally:
        audit_logs.clear()
    assert 20 < loaded_count < 300
    assert not [event for event in events if event[0] != 'open' or Path(event[1]).name == secret.name]


def test_an_mmpretrain_backbone_is_built_from_its_checkpoint(tmp_path, train_store):
    backbone = dict(_delete_=True, type='ConvNeXt', arch=dict(depths=[1] * 4, channels=[8, 16, 32, 64]))
    checkpoint, face = (
        train(make_tiny_config(tmp_path, model__backbone=backbone), [train_store]),
        make_small_face(0)[0][None, :64, :64],
    )
    onnx, torch = (load_detector(checkpoint, engine=engine).scorer(face).scores for engine in ('onnx', 'torch'))
    assert onnx == pytest.approx(torch, abs=1e-5)


def read_documented_head():
    """Return the first code example of docs/heads.md."""
    return textwrap.dedent((REPOSITORY_ROOT / 'docs/heads.md').read_text().split('```python')[1].split('```')[0])


def test_a_custom_head_works_in_every_command_through_import(tmp_path, train_store, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path('my_head.py').write_text(read_documented_head())
    config = write_tiny_config(tmp_path, model__head=dict(_delete_=True, type='mmram.WorstPatchHead', hidden=4))
    write_png(Path('face.png'), make_small_face(0)[0])
    run_cli('train', config, '--data', train_store, '--import', 'my_head')
    run_cli(
        'calibrate',
        'run/epoch_1.pth',
        make_face_store(tmp_path, [(70 + n,) for n in range(5)]),
        '--fpr',
        0.5,
        '--import',
        'my_head',
    )
    run_cli('export', 'run/epoch_1.pth', '--out', 'served', '--onnx', '--import', 'my_head')
    capsys.readouterr()
    run_cli('predict', 'run/epoch_1.pth', 'face.png', '--cropped', '--json', '--report', '.')
    [expected] = read_json_lines(capsys)
    result = json.loads(
        run_python('-m', 'mmram', 'predict', 'served', 'face.png', '--cropped', '--json', '--import', 'my_head')
    )
    assert result['verdict'] and result['score'] == pytest.approx(expected['score'], abs=1e-6)
    assert 'Cannot import' in get_cli_error('predict', 'served', 'face.png', '--import', 'no_such_head')
