"""The training loop."""

import copy
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmengine.runner import EpochBasedTrainLoop, set_random_seed
from torch import nn

from mmram.datasets import DisturbanceBatchSampler
from mmram.engine.acceleration import unwrap_model
from mmram.models import RAE
from mmram.registry import LOOPS

_ENCODER_BATCH_SIZE = 4  # larger activations make the allocator mmap them again for each layer


@LOOPS.register_module()
class EpochLoop(EpochBasedTrainLoop):
    """An epoch-based loop that resumes exactly, and prefetches batches across epoch boundaries.

    Args:
        cached_batches: With a frozen backbone, the number of batches whose features are computed once, cached in memory
            and reused for the entire run. It is ignored if the backbone is trainable.
        **kwargs: Passed to ``EpochBasedTrainLoop``.
    """

    def __init__(self, *args: Any, cached_batches: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cached_batches = cached_batches
        self._batches: Iterator | None = None

    def run_epoch(self) -> None:
        runner = self.runner
        runner.call_hook('before_train_epoch')
        runner.model.train()
        if not isinstance(self.dataloader.batch_sampler, DisturbanceBatchSampler):
            self._batches = iter(self.dataloader)
        elif self._batches is None:
            self._batches = self._iter_cached_batches() if self._can_cache() else self._iter_loader_batches(self._epoch)
        # The seed depends only on the run's seed, the epoch and the rank, so a checkpoint needs no RNG state.
        set_random_seed(int(np.random.SeedSequence([runner.seed, self._epoch, runner.rank]).generate_state(1)[0]))
        for index in range(len(self.dataloader)):
            self.run_iter(index, next(self._batches))
        runner.call_hook('after_train_epoch')
        self._epoch += 1
        if self._epoch == self._max_epochs:
            self._batches = None  # shuts down the loader's workers

    def _iter_loader_batches(self, first_epoch: int) -> Iterator[dict[str, Any]]:
        self.dataloader.batch_sampler.epochs = range(first_epoch, self._max_epochs)
        return iter(self.dataloader)

    def _can_cache(self) -> bool:
        model = unwrap_model(self.runner.model)
        return bool(self.cached_batches) and isinstance(model, RAE) and model.backbone.is_frozen

    def _iter_cached_batches(self) -> Iterator[dict[str, Any]]:
        """Yield the run's first batches, reshuffled for each further pass. The step index determines the batch."""
        cache_size = min(self.cached_batches or 1, self.max_iters)
        # Autocast would cast the weights again for every chunk. float16 would overflow.
        dtype = torch.bfloat16 if getattr(self.runner.optim_wrapper, 'dtype', None) == torch.bfloat16 else torch.float32
        backbone = unwrap_model(self.runner.model).backbone
        backbone = backbone if dtype == torch.float32 else copy.deepcopy(backbone).to(dtype)
        encoded_batches = (
            self._encode_batch(batch, backbone, dtype) for batch in islice(self._iter_loader_batches(0), cache_size)
        )
        cache: list[dict[str, Any]] = []
        for step in count(self._iter):
            pass_index, offset = divmod(step, cache_size)
            batch_index = (
                np.random.default_rng([self.runner.seed, pass_index]).permutation(cache_size)[offset]
                if pass_index
                else offset
            )
            while len(cache) <= batch_index:
                cache.append(next(encoded_batches))
            yield cache[batch_index]

    @torch.no_grad()
    def _encode_batch(self, batch: dict[str, Any], backbone: nn.Module, dtype: torch.dtype) -> dict[str, Any]:
        """Return the batch's targets, with the backbone's ``features`` on the CPU instead of its ``inputs``."""
        model = unwrap_model(self.runner.model)
        inputs = model.data_preprocessor({'inputs': batch['inputs']})['inputs'].to(dtype)
        chunk_features = [(pooled, *maps) for pooled, maps in map(backbone, inputs.split(_ENCODER_BATCH_SIZE))]
        required_keys = ['labels', 'disturbed', 'generated', 'masks', *(['targets'] if model.recovery_head else [])]
        features = [torch.cat(chunks).to('cpu', dtype) for chunks in zip(*chunk_features, strict=True)]
        return {key: batch[key].clone() for key in required_keys if key in batch} | {'features': features}
