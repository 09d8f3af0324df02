"""Tests any detector on face stores, and saves the results without overwriting earlier ones."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import cv2

import mmram
from mmram.detectors.loading import ModelSource, load_detector
from mmram.evaluation import ScoreRow, summarize, write_scores
from mmram.evaluation.store_scores import build_score_rows
from mmram.inference.tracking.stored_faces import score_store
from mmram.store import FaceStore, StoreConfig, open_stores
from mmram.utils.fileio import acquire_lock, create_staging_directory, escape_path, write_json

Summaries = dict[str, dict[str, Any]]
SCORES_FILE, METRICS_FILE, ARCHIVE_DIRECTORY = 'scores.csv', 'metrics.json', 'earlier-tests'
_LOCK_TIMEOUT_SECONDS = 60  # for another test to finish saving


def test_detector(
    model: ModelSource,
    stores: Sequence[StoreConfig],
    work_dir: str | Path,
    device: str | None = None,
    engine: str | None = None,
) -> Summaries:
    """Write scores.csv and metrics.json in ``work_dir``, and return the latter's content. It needs no config.

    ``model``, ``device`` and ``engine`` are as in `load_detector`.
    """
    face_stores, detector = open_stores(stores), load_detector(model, device, engine)
    (directory := Path(work_dir).expanduser()).mkdir(parents=True, exist_ok=True)
    rows = list(build_score_rows(face_stores, [score_store(detector.scorer, store) for store in face_stores]))
    provenance = {
        'checkpoint': {'path': detector.name, 'sha256': detector.sha256, 'model_sha256': detector.identity},
        'config': None,
    }
    summaries = add_provenance(summarize(rows), face_stores, detector.training_hashes, provenance)
    save_results(directory, rows, summaries)
    return summaries


def add_provenance(
    summaries: Summaries,
    stores: Sequence[FaceStore],
    training_hashes: AbstractSet[str] | None,
    provenance: dict[str, Any],
) -> Summaries:
    """Add the leak count, the store's settings, library versions and ``provenance`` to each summary. Return them."""
    libraries = ('av', 'onnxruntime', 'torch', 'timm', 'mmengine', 'mmpretrain')
    library_versions = {name: version(name) for name in libraries}
    for summary, store in zip(summaries.values(), stores, strict=True):
        summary['trained_on'] = (
            None if training_hashes is None else sum(clip.hash in training_hashes for clip in store.iter_clips())
        )
        summary['store'] = {'path': escape_path(store.path), **asdict(store.header.settings)}
        summary.update(provenance, versions={'mmram': mmram.__version__, 'opencv': cv2.__version__} | library_versions)
    return summaries


def save_results(directory: Path, rows: Iterable[ScoreRow], summaries: Summaries) -> None:
    """Write scores.csv and metrics.json, and move the previous ones to earlier-tests/N.

    metrics.json is moved out first and moved in last, so that it never lies beside another run's scores.
    """
    with create_staging_directory(directory) as staging_directory:
        write_scores(staging_directory / SCORES_FILE, rows)
        write_json(staging_directory / METRICS_FILE, summaries)
        busy_message = f'Another test is saving its results in {directory}.'
        with acquire_lock(directory / '.test.lock', busy_message, _LOCK_TIMEOUT_SECONDS):
            if previous_files := [
                directory / name for name in (METRICS_FILE, SCORES_FILE) if (directory / name).exists()
            ]:
                archive = next(
                    path for index in count(1) if not (path := directory / ARCHIVE_DIRECTORY / str(index)).exists()
                )
                archive.mkdir(parents=True)
                for path in previous_files:
                    path.rename(archive / path.name)
            for name in (SCORES_FILE, METRICS_FILE):
                (staging_directory / name).rename(directory / name)


test_detector.__test__ = False  # type: ignore[attr-defined]  # otherwise pytest collects it from a user's tests
