"""Benchmarks a saved detector against CLIP ViT-L/14, the backbone of the leading detectors."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import timm
import torch

from mmram.detectors import Scorer, load_detector
from mmram.utils.device import get_cpu_count, select_device
from speed.model import measure_step_seconds

_REFERENCE_BATCH_SIZE = 4


def measure_faces_per_second(scorer: Scorer, count: int) -> float:
    faces = np.random.default_rng(0).integers(
        256, size=(count, scorer.crop_rule.size, scorer.crop_rule.size, 3), dtype=np.uint8
    )
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        list(scorer.score_stream(enumerate(faces[: 2 * scorer.batch_size]), pool))
        start = time.perf_counter()
        list(scorer.score_stream(enumerate(faces), pool))
    return count / (time.perf_counter() - start)


@torch.inference_mode()
def measure_detector(model: str | None, count: int) -> dict[str, float]:
    """Return the faces per second of each engine, and of CLIP ViT-L/14 at 224 pixels in torch with random weights."""
    device = select_device()
    engines = ('int8', 'onnx', 'torch') if device == 'cpu' else ('torch',)
    metrics = {
        f'{engine} (faces/s)': measure_faces_per_second(load_detector(model, device, engine).scorer, count)
        for engine in engines
    }
    reference_model = timm.create_model('vit_large_patch14_clip_224', num_classes=0).eval().to(device)
    images = torch.randn(_REFERENCE_BATCH_SIZE if device == 'cpu' else 32, 3, 224, 224, device=device)
    speed = len(images) / measure_step_seconds(lambda: reference_model(images), steps=2)
    return metrics | {
        'CLIP ViT-L/14 (faces/s)': speed,
        f'{engines[0]} / CLIP ViT-L/14': next(iter(metrics.values())) / speed,
    }
