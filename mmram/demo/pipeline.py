"""Runs the shipped detector, and then a miniature training, on two public-domain portraits."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmram.apis.config import load_config
from mmram.apis.testing import test
from mmram.apis.training import train
from mmram.benchmarks import FAKE, REAL, Clip, Listing
from mmram.demo.portraits import load_portraits, write_demo_video
from mmram.evaluation import group_scores_by_dataset, read_scores
from mmram.face_detection.geometry import CROP_MARGIN, Face, crop_face
from mmram.inference.inferencer import DeepfakeInferencer
from mmram.media.images import write_png
from mmram.media.sources import Still
from mmram.reporting.results import Result
from mmram.store.prepare import prepare_store
from mmram.visualization.curves import save_curves
from mmram.visualization.panels import draw_disturbance_panel
from mmram.visualization.paper_figures import sample_training_examples, save_recovery_figure

TRAIN_STEPS, _TEST_PAIR_COUNT = 100, 24


def predict_demo_video(work_dir: Path) -> Result:
    """Write portraits.mp4 and its report, and return its result. The HOG face detector needs no model file."""
    write_demo_video(clip := work_dir / 'portraits.mp4')
    return DeepfakeInferencer(detector='hog')(clip, report=work_dir)[0]


def train_on_portraits(work_dir: str | Path) -> dict[str, dict[str, Any]]:
    """Train on one portrait, test on real and disturbed views of the other, and plot. Return the test's metrics."""
    directory = Path(work_dir).expanduser()
    stores = {
        name: create_portrait_store(face, directory / 'portraits' / name) for name, face in load_portraits().items()
    }
    cfg = _build_config(directory, stores['hopper'], TRAIN_STEPS)
    checkpoint = train(cfg)

    cfg.train_dataloader.dataset.stores = [str(stores['collins'])]
    samples = sample_training_examples(cfg, _TEST_PAIR_COUNT)
    clips = []
    for index, sample in enumerate(samples):
        for view, label in (('real', REAL), ('disturbed', FAKE)):
            write_png(path := directory / 'portraits' / 'views' / f'{index}-{view}.png', sample[view])
            clips.append(Clip(path.name, label, path, 'test', ('texture', 'structure')[index % 2] if label else ''))
    prepare_store(Listing('demo', clips, cropped=True), store := directory / 'portraits' / 'views' / 'store', workers=1)
    summaries = test(cfg, checkpoint, [store])

    write_png(directory / 'disturbances.png', draw_disturbance_panel(samples[:4]))
    save_recovery_figure(cfg, checkpoint, directory / 'recovery.png', 4)
    save_curves(group_scores_by_dataset(read_scores(directory / 'scores.csv')), directory)
    return summaries


def _build_config(directory: Path, store: Path, steps: int) -> Config:
    options = {
        'work_dir': str(directory),
        'resume': True,  # a second run skips the training
        'log_level': 'ERROR',
        'custom_hooks': [{'type': 'mmram.ProgressHook'}],
        'train_dataloader.dataset.stores': [str(store)],
        'train_dataloader.batch_size': 8,
        'train_dataloader.batch_sampler.steps': steps,
        'train_dataloader.batch_sampler.kinds.swap': 0,  # a swap needs a second face
        'train_cfg.max_epochs': 1,
        'param_scheduler.0.end': max(steps // 10, 2),
        'default_hooks.acceleration.compile': False,
    }
    return load_config('rae_vitti_cpu', options)


def create_portrait_store(face: Face, directory: Path) -> Path:
    """Write a training store that contains only ``face``, and return its path."""
    image, _, landmarks = crop_face(face, CROP_MARGIN)
    write_png(directory / 'face.png', image)
    np.save(directory / 'landmarks.npy', np.asarray(landmarks))
    clip = Clip('face.png', REAL, (Still(0, directory / 'face.png', directory / 'landmarks.npy'),), 'train')
    prepare_store(Listing(directory.name, [clip], cropped=True), directory / 'store', workers=1)
    return directory / 'store'
