import json
from pathlib import Path

import mmpretrain
import pytest
import torch
import yaml
from helpers import INPUT_SIZE, REPOSITORY_ROOT, TINY_OPTIONS, run_python

from mmram.apis import load_config, test, train
from mmram.apis.config import list_builtin_configs
from mmram.apis.training import build_runner
from mmram.errors import InputError
from mmram.evaluation import read_scores
from mmram.models.checkpoint import read_checkpoint

RUNTIME_OPTIONS = {key: value for key, value in TINY_OPTIONS.items() if not key.startswith('model.')}


def load_tiny_variant(name, work_dir):
    """Return the config with a tiny, randomly initialised backbone of the same family."""
    cfg = load_config(name, RUNTIME_OPTIONS | {'work_dir': str(work_dir), 'train_dataloader.batch_size': 24})
    cfg.train_dataloader.batch_sampler.steps = 1
    cfg.default_hooks.get('acceleration', {})['compile'] = False
    backbone, input_size = cfg.model.backbone, 56 if 'patch14' in str(cfg.model.backbone) else INPUT_SIZE
    if cfg.model.type == 'mmram.RAE':
        cfg.model.img_size = input_size
    else:
        cfg.train_dataloader.dataset.size = cfg.test_dataloader.dataset.size = input_size
    if backbone.pop('init_cfg', None) is None:
        family = backbone.model_name.partition('_')[0]
        tiny_arguments = {
            'vit': dict(depth=3, embed_dim=48, num_heads=3),
            'convnext': dict(depths=(1, 1, 1, 1), dims=(8, 16, 32, 64)),
        }
        backbone.pop('frozen_blocks', None)
        backbone.update(pretrained=False, **tiny_arguments.get(family, {}))
    elif 'arch' in backbone:
        backbone.arch = dict(embed_dims=32, num_layers=3, num_heads=2, feedforward_channels=64)
    return cfg


@pytest.mark.parametrize('name', sorted(list_builtin_configs().keys() - {'finetune'}))  # finetune defines no model
def test_every_config_trains_and_tests(name, tmp_path, train_store, test_store):
    cfg = load_tiny_variant(name, tmp_path)
    cfg.param_scheduler = None
    checkpoint, untrained = train(cfg, [train_store]), build_runner(cfg, [train_store]).model
    untrained.init_weights()
    state = read_checkpoint(checkpoint)['state_dict']
    assert any(not torch.equal(state[key], weight) for key, weight in untrained.named_parameters() if 'head' in key)
    assert set(test(cfg, checkpoint, [test_store])['studio']['methods']) == {'swap', 'puppet'}
    assert len({row.score for row in read_scores(tmp_path / 'scores.csv')}) > 1


def test_paper_recipe_has_the_published_hyperparameters():
    cfg = load_config('rae_vitb_ffpp')
    assert (cfg.train_dataloader.batch_size, cfg.train_cfg.max_epochs) == (192, 100)
    assert cfg.optim_wrapper.optimizer.lr == 8e-4
    assert (cfg.model.alpha, cfg.model.recovery_head.depth, cfg.optim_wrapper.rho) == (0.1, 8, 0.05)


def test_each_row_of_table_5_adds_one_component():
    def get_components(name):
        cfg = load_config(f'table5_{name}')
        return (cfg.model.neck or {}).get('type'), cfg.train_dataloader.batch_sampler.kinds.structure

    last_layer, fusion = 'mmram.LastLayerNeck', 'mmram.MultiLayerTokenFusion'
    components = [get_components(name) for name in ('baseline', 'ram', 'structure', 'mtf')]
    assert components == [(None, 0), (last_layer, 0), (last_layer, 1), (fusion, 1)]


def test_metafile_lists_every_config():
    models = yaml.safe_load((REPOSITORY_ROOT / 'configs/metafile.yml').read_text())['Models']
    assert {REPOSITORY_ROOT / model['Config'] for model in models} == set(list_builtin_configs().values())


def test_unknown_config_error_lists_the_builtin_configs():
    with pytest.raises(InputError, match='rae_vitb_ffpp'):
        load_config('rae_vitb')


def test_stock_classifier_trains_with_mmpretrain_script(tmp_path, train_store, test_store):
    cfg = load_tiny_variant('resnet18_stock', tmp_path / 'run')
    cfg.train_dataloader.update(persistent_workers=False, dataset=dict(stores=[str(train_store)]))
    cfg.test_dataloader.update(persistent_workers=False, dataset=dict(stores=[str(test_store)]))
    cfg.update(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator, val_cfg={})
    cfg.dump(tmp_path / 'stock.py')
    run_python(Path(mmpretrain.__file__).parent / '.mim/tools/train.py', tmp_path / 'stock.py')

    [scalars] = (tmp_path / 'run').glob('*/vis_data/scalars.json')
    assert 'studio/video_auc' in json.loads(scalars.read_text().splitlines()[-1])
    checkpoint = read_checkpoint(tmp_path / 'run/epoch_1.pth')
    assert 'scaler' in checkpoint['optimizer']  # only SAMOptimWrapper saves this key
    assert checkpoint['state_dict']['backbone.bn1.num_batches_tracked'] == torch.tensor(1)  # SAM makes two passes
