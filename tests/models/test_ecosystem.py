"""Our models under OpenMMLab's own tools."""

import cv2
import mmpretrain
import pytest
import torch
from helpers import INPUT_SIZE, make_small_face, make_tiny_config
from mmengine.config import Config
from mmpretrain.apis import ModelHub
from mmpretrain.structures import DataSample

from mmram.apis import DeepfakeInferencer, load_config
from mmram.apis.config import list_builtin_configs
from mmram.apis.deepfakebench import DeepfakeBenchDetector
from mmram.detectors import load_detector
from mmram.engine import Runner
from mmram.face_detection.geometry import resize_square


def test_a_config_inherits_from_the_package(tmp_path):
    (tmp_path / 'mine.py').write_text("_base_ = 'mmram::rae_vitb_ffpp.py'\nmodel = dict(alpha=1)")
    expected = load_config('rae_vitb_ffpp', {'model.alpha': 1}).to_dict()
    assert Config.fromfile(tmp_path / 'mine.py').to_dict() | {'work_dir': expected['work_dir']} == expected


def test_the_model_index_lists_every_config_and_the_shipped_weights():
    assert set(mmpretrain.list_models()) >= list_builtin_configs().keys()
    assert ModelHub.get('rae_general').results[0].metrics['Video AUC'] > 50
    face = make_small_face(0)[0][..., ::-1].copy()
    [prediction] = mmpretrain.ImageClassificationInferencer(mmpretrain.get_model('rae_general', pretrained=True))(face)
    scorer = load_detector(engine='torch').scorer
    resized_face = resize_square(face[..., ::-1], scorer.crop_rule.size, scorer.crop_rule.antialias)
    assert prediction['pred_scores'][1] == pytest.approx(scorer(resized_face[None]).scores[0], abs=1e-4)


def test_mmpretrains_inferencer_resizes_as_the_config_specifies(tmp_path):
    config = make_tiny_config(tmp_path, test_dataloader__dataset__antialias=True)
    face = make_small_face(0)[0]
    inferencer = mmpretrain.ImageClassificationInferencer(mmpretrain.get_model(config))
    actual = inferencer.pipeline({'img': face})['inputs'].permute(1, 2, 0)
    assert actual.tolist() == resize_square(face, INPUT_SIZE, antialias=True).tolist()


def test_mmpretrains_inferencer_and_feature_extractor_take_face_crops(trained_model, tmp_path):
    crops = [make_small_face(index)[0][..., ::-1].copy() for index in range(2)]
    cv2.imwrite(path := str(tmp_path / 'face.png'), crops[0])
    model = mmpretrain.get_model(str(trained_model[0]), pretrained=str(trained_model[1]))
    results = mmpretrain.ImageClassificationInferencer(model)([path, crops[1]], batch_size=2)
    expected = [result['score'] for result in DeepfakeInferencer(trained_model[1])(crops, cropped=True)]
    assert [result['pred_scores'][1] for result in results] == pytest.approx(expected, abs=1e-5)
    assert [result['pred_class'] for result in results] == ['fake' if score > 0.5 else 'real' for score in expected]
    [features] = mmpretrain.FeatureExtractor(model)(path)
    expected_features = load_detector(trained_model[1], engine='torch').scorer.extract_features(
        resize_square(crops[0][..., ::-1], INPUT_SIZE)[None]
    )
    assert features.numpy() == pytest.approx(expected_features[0], abs=1e-5)

    sample = DataSample(metainfo={'img_path': path})
    assert (
        model(torch.zeros(1, 3, INPUT_SIZE, INPUT_SIZE), [sample], mode='predict')[0] is sample
        and 'pred_label' in sample
    )


def test_mmpretrains_metrics_and_confusion_matrix(trained_model, test_store, tmp_path):
    metrics = [dict(type='Accuracy'), dict(type='ConfusionMatrix', num_classes=2)]
    options = {
        'load_from': str(trained_model[1]),
        'work_dir': str(tmp_path),
        'test_dataloader.dataset.stores': [str(test_store)],
    }
    metric_values = Runner.from_cfg(load_config(trained_model[0], options | {'test_evaluator': metrics})).test()
    matrix = metric_values['confusion_matrix/result']
    assert matrix.sum(dim=1).tolist() == [9, 12] and metric_values['accuracy/top1'] == pytest.approx(
        100 * matrix.trace() / 21
    )


def test_deepfakebenchs_batches_get_our_scores(trained_model):
    faces = torch.stack([torch.from_numpy(resize_square(make_small_face(index)[0], 80)) for index in range(3)])
    config = dict(mmram_model=str(trained_model[1]), mmram_margin=0.15, mean=[0.4, 0.5, 0.6], std=[0.2, 0.3, 0.25])
    images = (faces / 255 - torch.tensor(config['mean'])) / torch.tensor(config['std'])
    output = DeepfakeBenchDetector(config)({'image': images.permute(0, 3, 1, 2)}, inference=True)
    expected = [
        result['score']
        for result in DeepfakeInferencer(trained_model[1])(list(faces.numpy()), cropped=True, channel_order='rgb')
    ]
    assert output['prob'].tolist() == pytest.approx(expected, abs=1e-5) and len(output['feat']) == 3
