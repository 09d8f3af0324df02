"""Tests a checkpoint with its config, on any number of ranks."""

import copy
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from mmram.apis.config import adapt_dataloader_config, serialize_store_configs
from mmram.apis.detector_testing import Summaries, add_provenance, save_results
from mmram.detectors.description import ModelDescription
from mmram.engine import DeepfakeMetric, Runner
from mmram.engine.acceleration import unwrap_model
from mmram.engine.model_description import check_architecture_matches, read_inference_settings, serialize_architecture
from mmram.errors import InputError
from mmram.models import RAE
from mmram.models.checkpoint import read_checkpoint
from mmram.store import StoreConfig, open_stores
from mmram.utils.fileio import compute_sha256, escape_path


def test(cfg: Config, checkpoint: str | Path, stores: Sequence[StoreConfig] | None = None) -> Summaries:
    """Write scores.csv and metrics.json in ``cfg.work_dir``, and return the latter's content on the first rank.

    Args:
        cfg: A config from `load_config`.
        checkpoint: A checkpoint whose architecture and crop rule match the config's exactly.
        stores: Face stores that override the config's test stores.
    """
    cfg, checkpoint = copy.deepcopy(cfg), Path(checkpoint).expanduser()
    if stores is not None:
        cfg.test_dataloader.dataset.stores = serialize_store_configs(stores)
    face_stores = open_stores(cfg.test_dataloader.dataset.stores)
    description = ModelDescription.from_checkpoint(read_checkpoint(checkpoint), checkpoint)
    settings = read_inference_settings(cfg)
    for key in ('margin', 'antialias') if description else ():
        if (expected := getattr(description, key)) != settings[key]:
            raise InputError(
                f'The checkpoint crops faces with {key}={expected}, and this config with {settings[key]}. '
                f'Set test_dataloader.dataset.{key}={expected}.'
            )
    adapt_dataloader_config(cfg.test_dataloader)
    cfg.load_from, cfg.resume = str(checkpoint), False

    runner = Runner.from_cfg(cfg)
    if description and description.model and isinstance(model := unwrap_model(runner.model), RAE):
        check_architecture_matches(description.model, serialize_architecture(cfg.model, model))
    metric = next((metric for metric in runner.test_evaluator.metrics if isinstance(metric, DeepfakeMetric)), None)
    if metric is None:
        raise InputError("Add dict(type='mmram.DeepfakeMetric') to the config's test_evaluator.")
    metric.out_dir = None
    runner.test()
    if runner.rank:
        return {}

    provenance = {
        'checkpoint': {'path': escape_path(checkpoint), 'sha256': compute_sha256(checkpoint)},
        'config': cfg.pretty_text,
    }
    summaries = add_provenance(
        metric.summaries, face_stores, set(description.trained_on) if description else None, provenance
    )
    save_results(Path(runner.work_dir), metric.rows, summaries)
    return summaries


test.__test__ = False  # type: ignore[attr-defined]  # otherwise pytest collects it from a user's tests
