"""Hooks for checkpoint metadata, visualization, input size, divergence detection and progress."""

import math
from typing import Any

import torch
from mmengine.hooks import Hook
from tqdm import tqdm

from mmram.datasets import DisturbedFaces, FaceCrops
from mmram.datasets.disturbed_faces import UNDISTURBED_VIEW_TYPES
from mmram.detectors.description import CHECKPOINT_KEY, ModelDescription
from mmram.engine.acceleration import unwrap_model
from mmram.engine.model_description import create_description, read_inference_settings
from mmram.errors import InputError
from mmram.models import RAE
from mmram.registry import HOOKS
from mmram.visualization.panels import draw_recovery_panel


@HOOKS.register_module()
class ModelCardHook(Hook):
    """Stores a `ModelDescription` in every checkpoint, so that it can be loaded without its config."""

    def __init__(self) -> None:
        self._inherited_hashes: set[str] = set()

    def before_train(self, runner: Any) -> None:
        read_inference_settings(runner.cfg)  # an invalid setting fails now, and not at the first checkpoint

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if description := ModelDescription.from_checkpoint(checkpoint, 'the checkpoint'):
            self._inherited_hashes = set(description.trained_on)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        dataset = runner.train_dataloader.dataset
        if not isinstance(dataset, DisturbedFaces):
            return
        model = unwrap_model(runner.model)
        face_detector_names = {
            store.header.settings.detector for store in dataset.stores if not store.header.settings.cropped
        }
        face_detector = 'hog' if face_detector_names == {'hog'} else 'retinaface'
        description = create_description(
            runner.cfg, model, face_detector, self._inherited_hashes | dataset.get_content_hashes()
        )
        checkpoint['meta'][CHECKPOINT_KEY] = description.model_dump_json()


@HOOKS.register_module()
class RecoveryPanelHook(Hook):
    """Logs the recovery of a fixed set of ``faces`` faces to the visualizer after each epoch (the paper's Figure 4)."""

    def __init__(self, faces: int = 6) -> None:
        self.face_count = faces

    def after_train_epoch(self, runner: Any) -> None:
        model, dataset = unwrap_model(runner.model), runner.train_dataloader.dataset
        if runner.rank or not isinstance(model, RAE) or model.recovery_head is None:
            return
        view_types = [
            view_type
            for view_type in runner.train_dataloader.batch_sampler.kinds
            if view_type not in UNDISTURBED_VIEW_TYPES
        ]
        if samples := dataset.sample_examples(self.face_count, view_types):
            runner.visualizer.add_image('recovery', draw_recovery_panel(model, samples), runner.iter)


@HOOKS.register_module()
class InputSizeHook(Hook):
    """Copies RAE's ``img_size`` to the datasets, so that a config sets it once."""

    def before_train(self, runner: Any) -> None:
        _set_input_size(runner.train_dataloader.dataset, unwrap_model(runner.model))

    def before_val(self, runner: Any) -> None:
        _set_input_size(runner.val_dataloader.dataset, unwrap_model(runner.model))

    def before_test(self, runner: Any) -> None:
        _set_input_size(runner.test_dataloader.dataset, unwrap_model(runner.model))


def _set_input_size(dataset: object, model: object) -> None:
    if isinstance(dataset, DisturbedFaces | FaceCrops) and isinstance(model, RAE):
        dataset.size = model.img_size


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Stops a run whose loss stays non-finite, before checkpoint rotation deletes the valid checkpoints.

    Args:
        patience: The number of consecutive non-finite steps that stops the run. In float16, a few occur while the loss
            scale converges.
    """

    def __init__(self, patience: int = 20) -> None:
        self.max_nonfinite_steps, self._nonfinite_step_count = patience, 0

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._nonfinite_step_count = (
            0 if math.isfinite(torch.as_tensor(outputs.get('loss', 0)).item()) else self._nonfinite_step_count + 1
        )
        if self._nonfinite_step_count >= self.max_nonfinite_steps:
            raise self._create_error(runner)

    def after_train_epoch(self, runner: Any) -> None:
        weights = (weight for weight in runner.model.parameters() if weight.requires_grad)
        if self._nonfinite_step_count > runner.iter // 2 or not all(weight.isfinite().all() for weight in weights):
            raise self._create_error(runner)

    def _create_error(self, runner: Any) -> InputError:
        return InputError(
            f'Training diverged: by step {runner.iter + 1}, the loss or the weights are no longer finite. '
            'Lower optim_wrapper.optimizer.lr, or set optim_wrapper.dtype=float32. Earlier checkpoints are kept.'
        )


@HOOKS.register_module()
class ProgressHook(Hook):
    """Shows a progress bar on a terminal, for runs with a high log level."""

    def before_train(self, runner: Any) -> None:
        self._progress_bar = tqdm(
            desc='training', total=runner.max_iters, initial=runner.iter, unit='step', disable=None
        )

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._progress_bar.set_postfix(
            {name: f'{float(value.detach()):.3f}' for name, value in outputs.items()}, refresh=False
        )
        self._progress_bar.update()

    def after_train(self, runner: Any) -> None:
        self._progress_bar.close()
