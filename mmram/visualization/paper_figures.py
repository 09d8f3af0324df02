"""Samples and draws the paper's figures of disturbances (2) and recovery (4)."""

from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmram.datasets.disturbed_faces import DEEPFAKE
from mmram.errors import InputError
from mmram.media.images import write_png
from mmram.models import RAE
from mmram.models.checkpoint import load_state_dict_strict, read_checkpoint
from mmram.registry import DATASETS, MODELS
from mmram.visualization.panels import draw_recovery_panel


def sample_training_examples(cfg: Config, count: int, seed: int = 0) -> list[dict[str, np.ndarray]]:
    """Return ``count`` training samples of a config, cycling through its types of fake view."""
    loader = cfg.train_dataloader
    view_types = [view_type for view_type, weight in loader.batch_sampler.kinds.items() if weight]
    dataset = DATASETS.build(loader.dataset)
    dataset.size = cfg.model.get('img_size', dataset.size)
    if DEEPFAKE in view_types:
        dataset.enable_deepfakes()
    return dataset.sample_examples(count, view_types, seed)


def save_recovery_figure(cfg: Config, checkpoint: Path, output_path: Path, count: int = 6, seed: int = 0) -> None:
    """Write a PNG that shows how ``checkpoint`` recovers ``count`` disturbed faces."""
    if not (samples := [sample for sample in sample_training_examples(cfg, count, seed) if 'disturbed' in sample]):
        raise InputError('This config disturbs no face, so there is nothing to recover.')
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        model = MODELS.build(cfg.model)
    if not isinstance(model, RAE):
        raise InputError('Only RAE recovers faces, and this config has another model.')
    load_state_dict_strict(model, read_checkpoint(checkpoint)['state_dict'], checkpoint)
    write_png(output_path, draw_recovery_panel(model, samples))
