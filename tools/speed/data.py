"""Benchmarks of the CPU stages: preparing videos and disturbing faces."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from mmengine.config import Config

from mmram.benchmarks import REAL, Clip, Listing
from mmram.datasets import SampleSpec
from mmram.errors import InputError
from mmram.media.sources import VIDEO_SUFFIXES, find_media
from mmram.registry import DATASETS
from mmram.store.prepare import prepare_store
from mmram.utils.device import get_cpu_count
from speed import baselines

_REPEAT_COUNT = 3  # a shared machine's speed drifts by more than the measured difference


def measure_prepare(directory: Path) -> dict[str, float]:
    """Return the seconds of `prepare_store` and of decoding alone, from interleaved runs on all cores."""
    videos = list(find_media(directory, VIDEO_SUFFIXES))
    if not videos:
        raise InputError(f'There is no video in {directory}.')
    decode_seconds, prepare_seconds = np.mean(
        [(_time_decoding(videos), _time_prepare(videos)) for _ in range(_REPEAT_COUNT)], axis=0
    )
    return {
        'decoding alone (s)': decode_seconds,
        'prepare (s)': prepare_seconds,
        'prepare / decoding': prepare_seconds / decode_seconds,
    }


def _time_decoding(videos: list[Path]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        list(pool.map(baselines.decode_all_frames, videos))
    return time.perf_counter() - start


def _time_prepare(videos: list[Path]) -> float:
    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        prepare_store(
            Listing('videos', [Clip(str(index), REAL, path, 'test') for index, path in enumerate(videos)]), store
        )
        return time.perf_counter() - start


def measure_pairs(cfg: Config, count: int) -> dict[str, float]:
    """Return the CPU milliseconds per pair of a real and a disturbed view, including the read from the store."""
    cv2.setNumThreads(1)
    dataset, rng = DATASETS.build(cfg.train_dataloader.dataset), np.random.default_rng(0)
    dataset.size = cfg.model.get('img_size', dataset.size)
    sources = rng.integers(len(dataset), size=count).tolist()
    generate_baseline_pair = baselines.BaselinePairGenerator(dataset.size)
    generators = {'plain texture': lambda source: generate_baseline_pair(dataset.sources[source], rng)}
    view_types = [view_type for view_type, weight in cfg.train_dataloader.batch_sampler.kinds.items() if weight]
    generators |= {
        view_type: lambda source, view_type=view_type: dataset[SampleSpec(source, view_type, (source,))]
        for view_type in view_types
    }
    metrics = {}
    for name, generate_pair in generators.items():
        generate_pair(0)
        start = time.process_time()
        for source in sources:
            generate_pair(source)
        metrics[f'{name} pair (ms)'] = 1000 * (time.process_time() - start) / count
    return metrics
