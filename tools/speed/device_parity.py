"""Compares a device's results with the CPU's, in `prepare_store`, inference and training."""

import copy
import operator
import time
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config

from mmram.benchmarks import REAL, Clip, Listing
from mmram.datasets import collate_faces
from mmram.detectors import load_detector
from mmram.face_detection.retinaface import RetinaFace
from mmram.inference.inferencer import DeepfakeInferencer
from mmram.inference.tracking.stored_faces import score_store
from mmram.registry import MODELS
from mmram.store import FaceStore
from mmram.store.prepare import prepare_store
from mmram.utils.device import get_autocast_dtype
from mmram.visualization.paper_figures import sample_training_examples
from speed.scoring import measure_faces_per_second


def compare_prepare(videos: list[Path], directory: Path, device: str) -> tuple[dict[str, float], FaceStore]:
    listing = Listing('videos', [Clip(str(index), REAL, path, 'test') for index, path in enumerate(videos)])
    stores, seconds = [], []
    RetinaFace()  # its conversion for the CPU is not timed
    for index, device_name in enumerate(('cpu', device)):
        start = time.perf_counter()
        prepare_store(listing, directory / f'store-{index}', device=device_name)
        seconds.append(time.perf_counter() - start)
        stores.append(FaceStore(directory / f'store-{index}'))
    expected, actual = (
        {(*key, store.read_face(*key).image.tobytes()) for key in store.get_face_keys().tolist()} for store in stores
    )
    metrics = {
        "prepare: crops that differ from the CPU's": len(expected ^ actual) / 2,
        'prepare: speed-up': seconds[0] / seconds[1],
    }
    return metrics, stores[0]


def compare_scoring(model: str | None, store: FaceStore, device: str, count: int) -> dict[str, float]:
    scorer, reference = load_detector(model, device, 'torch').scorer, load_detector(model, 'cpu', 'onnx').scorer
    actual, expected = (np.array(list(score_store(candidate, store).values())) for candidate in (scorer, reference))
    return {
        'scoring: largest difference from float32 on the CPU': float(np.abs(actual - expected).max()),
        'scoring (faces/s)': measure_faces_per_second(scorer, count),
    }


def compare_verdicts(model: str | None, videos: list[Path], device: str) -> dict[str, float]:
    """Return the number of videos whose verdicts differ. Each device uses its default engine, as `predict` does."""
    expected, actual = (
        [
            (result['status'], result['verdict'], [person['verdict'] for person in result['people'] or ()])
            for result in DeepfakeInferencer(model, device_name)(videos)
        ]
        for device_name in ('cpu', device)
    )
    return {
        'predict: videos': len(videos),
        "predict: videos with verdicts that differ from the CPU's": sum(
            map(operator.ne, expected, actual, strict=True)
        ),
    }


def compare_training(cfg: Config, device: str) -> dict[str, float]:
    """Return the relative error of one batch's gradient, in float32 and in the device's half precision."""
    model, batch = MODELS.build(cfg.model), collate_faces(sample_training_examples(cfg, 4))

    def compute_gradient(device_name: str, dtype: torch.dtype) -> torch.Tensor:
        model_copy = copy.deepcopy(model).to(device_name).eval()
        with torch.autocast(device_name, dtype, enabled=dtype != torch.float32):
            loss, _ = model_copy.parse_losses(model_copy.loss(**model_copy.data_preprocessor(batch)))
        (1024 * loss).backward()  # float16 needs the scale
        return torch.cat([weight.grad.flatten().cpu() for weight in model_copy.parameters() if weight.grad is not None])

    expected = compute_gradient('cpu', torch.float32)
    return {
        f"training in {name}: the gradient's relative error": float(
            (compute_gradient(device, dtype) - expected).norm() / expected.norm()
        )
        for name, dtype in (('float32', torch.float32), ('half precision', get_autocast_dtype(device)))
    }
