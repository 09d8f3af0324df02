"""Third-party detectors. The one in these tests classifies red faces as fake."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from analysis.degradations import DEGRADATION_LEVELS, run_robustness_sweep
from helpers import get_cli_error, make_small_face, read_json_lines, run_cli

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, FunctionScorer, load_detector
from mmram.errors import InputError
from mmram.evaluation import read_scores
from mmram.media.images import write_png
from mmram.store import FaceStore
from mmram.utils.onnx_cache import export_graph

MODULE = """
from mmram.detectors import CropRule, FunctionScorer
scorer = FunctionScorer(lambda faces: faces[..., 0].mean(axis=(1, 2)) / 255, CropRule(40, margin=-0.1))
"""


class Redness(torch.nn.Module):
    def forward(self, bgr):
        red = bgr[:, 2].mean(dim=(1, 2)) / 2 + 0.5
        return torch.stack([1 - red, red], dim=1).log()


@pytest.fixture(params=['python:theirs:scorer', 'theirs.onnx'])
def model(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, 'theirs', raising=False)
    Path('theirs.py').write_text(MODULE)
    export_graph(Redness(), {'x': torch.zeros(1, 3, 40, 40)}, Path('theirs.onnx'), ['y'], {})
    crop_config = dict(size=40, margin=-0.1, mean=[127.5] * 3, std=[127.5] * 3, channels='bgr', output='logits')
    Path('theirs.crop.json').write_text(json.dumps(crop_config))
    return request.param


def test_an_external_scorer_runs_in_test_calibrate_predict_and_the_sweep(model, test_store, capsys):
    run_cli('test', model, '--data', test_store, '--work-dir', 'run')
    expected = CropRule(40, -0.1)(FaceStore(test_store).read_face(0, 0, 0))[..., 0].mean() / 255
    assert read_scores(Path('run/scores.csv'))[0].score == pytest.approx(expected, abs=1e-5)

    run_cli('calibrate', model, test_store, '--fpr', 0.7)
    write_png(Path('face.png'), make_small_face(100)[0])
    capsys.readouterr()
    run_cli('predict', model, 'face.png', '--cropped', '--json', '--report', '.')
    [result] = read_json_lines(capsys)
    assert (result['model'], result['score']) == (model, pytest.approx(expected, abs=1e-5))
    red = np.stack([make_small_face(0)[0] // 8 + np.uint8([0, 0, 220])] * 9)
    assert DeepfakeInferencer(model)(red, cropped=True)[0]['verdict'] == 'fake'
    table = run_robustness_sweep({model: load_detector(model).scorer}, [test_store], Path('sweep'))
    assert len(table.rows) == 2 + sum(map(len, DEGRADATION_LEVELS.values()))  # with the header and the clean row


def test_an_onnx_file_needs_its_crop_rule(tmp_path):
    (tmp_path / 'theirs.onnx').touch()
    assert 'theirs.crop.json' in get_cli_error('predict', tmp_path / 'theirs.onnx', 'face.png')


@pytest.mark.parametrize(
    ('scores', 'cause'), [([7.0], 'from 0 to 1'), ([np.nan], 'from 0 to 1'), ([[0.2, 0.8]], 'one score')]
)
def test_invalid_scores_are_rejected(scores, cause):
    with pytest.raises(InputError, match=cause):
        DeepfakeInferencer(FunctionScorer(lambda _: scores, CropRule(8)))(make_small_face(0)[0], cropped=True)
