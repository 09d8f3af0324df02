"""Configures validation on held-out stores, and checks them for leaks of training data."""

import copy
from collections.abc import Sequence

from mmengine.config import Config

from mmram.benchmarks import FAKE, REAL
from mmram.datasets.disturbed_faces import DEEPFAKE, STRUCTURE, TEXTURE, UNDISTURBED_VIEW_TYPES
from mmram.errors import InputError
from mmram.store import Selection, StoreConfig, open_stores


def add_validation(cfg: Config, stores: Sequence[StoreConfig]) -> None:
    """Add a validation loader and evaluator for ``stores`` to ``cfg``, and reject clips that training uses."""
    view_weights = cfg.train_dataloader.get('batch_sampler', {}).get('kinds') or {TEXTURE: 1, STRUCTURE: 1}
    view_types = [view_type for view_type, weight in sorted(view_weights.items(), reverse=True) for _ in range(weight)]
    cfg.val_cfg = {}
    # A store with deepfakes and no 'train' clips is scored entirely. Otherwise the real 'val' clips are disturbed.
    if any(
        store.count_clips(Selection(FAKE)) and not store.count_clips(Selection(splits=('train',)))
        for store in open_stores(stores)
    ):
        cfg.val_dataloader, cfg.val_evaluator = copy.deepcopy(cfg.test_dataloader), {'type': 'mmram.DeepfakeMetric'}
        cfg.val_dataloader.dataset.stores = stores
    else:
        cfg.val_dataloader = _build_disturbance_loader(cfg.train_dataloader, stores, view_types)
        cfg.val_evaluator = {'type': 'mmram.DisturbanceMetric'}
    training_hashes = _collect_training_hashes(cfg.train_dataloader.dataset, DEEPFAKE in view_types)
    check_held_out(cfg.val_dataloader.dataset, training_hashes)


def _collect_training_hashes(train_dataset: dict, uses_deepfakes: bool) -> set[str]:
    """Return the content hashes of the training clips in the dataset's ``stores``, ``generated`` and ``pairs``."""
    groups = [group for groups in (train_dataset.get('pairs') or {}).values() for group in groups]
    labeled_stores = [
        (train_dataset['stores'], None if uses_deepfakes else REAL),
        (train_dataset.get('generated'), FAKE),
        *((group['real'], REAL) for group in groups),
        *((group['fake'], FAKE) for group in groups),
    ]
    return {
        content_hash
        for stores, label in labeled_stores
        if stores
        for store in open_stores(stores)
        for content_hash in store.get_content_hashes(Selection(label, ('', 'train')))
    }


def _build_disturbance_loader(train_loader: dict, stores: Sequence[StoreConfig], view_types: list[str]) -> dict:
    """Return the config of a loader that disturbs the real faces of ``stores`` as ``train_loader`` does."""
    if not (view_types := [view_type for view_type in view_types if view_type not in UNDISTURBED_VIEW_TYPES]):
        raise InputError('This config disturbs no face, so --val-data needs a store of held-out real and fake clips.')
    loader = {key: value for key, value in train_loader.items() if key != 'batch_sampler'}
    dataset = {**loader['dataset'], 'stores': stores, 'split': 'val', 'kinds': view_types}
    dataset.pop('pairs', None)
    donor_steps = [step for step in dataset['pipeline'] if isinstance(step, dict) and 'Donor' in str(step['type'])]
    if not any(step.get('kind', 'donor') in view_types for step in donor_steps):
        dataset.pop('generated', None)
    sampler = {'type': 'DefaultSampler', 'shuffle': False}
    return loader | {'dataset': dataset, 'batch_size': loader['batch_size'] // 2, 'sampler': sampler}


def check_held_out(val_dataset: dict, training_hashes: set[str], suffix: str = '') -> None:
    """Reject a validation set that reads a clip, or a generated donor, whose content hash is in ``training_hashes``."""
    selection = Selection(splits=('', 'val') if val_dataset.get('split') == 'val' else None)
    for stores in filter(None, (val_dataset['stores'], val_dataset.get('generated'))):
        for store in open_stores(stores):
            if leaked := training_hashes & store.get_content_hashes(selection):
                raise InputError(
                    f'{len(leaked)} clips of {store.path} are trained on{suffix}. Validate on held-out clips.'
                )
