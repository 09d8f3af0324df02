"""The batch sampler. The paper's batch has 96 real, 48 texture-disturbed and 48 structure-disturbed views."""

from collections.abc import Iterator, Mapping

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.logging import print_log
from torch.utils.data import Sampler

from mmram.datasets.disturbed_faces import DEEPFAKE, STRUCTURE, TEXTURE, SampleSpec
from mmram.errors import InputError
from mmram.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class DisturbanceBatchSampler(Sampler[list[SampleSpec]]):
    """Samples source faces, and the type of the fake view that is paired with each.

    Args:
        sampler: A ``DefaultSampler``, for the dataset, the seed, the epoch and the rank.
        batch_size: The views in a step over **all** ranks. Half of them are real.
        kinds: The integer ratio of the fake view types: disturbances, 'deepfake', 'generated' and 'generated_video'.
        steps: The steps in an epoch. By default it is one pass over the source faces, with the last batch filled up.
        exact: Reject a ``batch_size`` that the ratio does not divide. Otherwise the types rotate across steps.
    """

    def __init__(
        self,
        sampler: DefaultSampler,
        batch_size: int,
        kinds: Mapping[str, int] | None = None,
        steps: int | None = None,
        exact: bool = True,
    ) -> None:
        # Sorted, because a config that mmengine has saved lists them in another order.
        ratio = sorted((kinds or {TEXTURE: 1, STRUCTURE: 1}).items(), reverse=True)
        kinds = {view_type: count for view_type, count in ratio if count}
        multiple = 2 * (sum(kinds.values()) if exact else 1) * sampler.world_size
        if not kinds or batch_size % multiple or batch_size <= 0:
            raise InputError(
                f'A batch of {batch_size} cannot be half real and half {kinds} on each of {sampler.world_size} '
                f'ranks. Make train_dataloader.batch_size a multiple of {multiple}.'
            )
        if DEEPFAKE in kinds and DEEPFAKE not in sampler.dataset.pair_pools:
            sampler.dataset.enable_deepfakes()
        sampler.dataset.check_stores()
        for line in sampler.dataset.describe_stores():
            print_log(line, 'current')
        self.sampler = sampler
        self.pair_count = batch_size // 2
        repeat_count = max(batch_size // (2 * sum(kinds.values()) * sampler.world_size), 1) * sampler.world_size
        self.kinds = [view_type for view_type, count in kinds.items() for _ in range(count * repeat_count)]
        self.steps = steps or -(-len(sampler.dataset) // self.pair_count)
        self.epochs: range | None = None  # set by a loop that reads several epochs without a pause

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[SampleSpec]]:
        seed, pair_count = self.sampler.seed, self.pair_count
        rank_indices = range(self.sampler.rank, pair_count, self.sampler.world_size)
        for epoch in self.epochs or [self.sampler.epoch]:
            for step, sources in enumerate(self._sample_source_indices(epoch).reshape(self.steps, pair_count).tolist()):
                yield [
                    SampleSpec(
                        sources[i], self.kinds[(step * pair_count + i) % len(self.kinds)], (seed, epoch, step, i)
                    )
                    for i in rank_indices
                ]

    def _sample_source_indices(self, epoch: int) -> np.ndarray:
        """Return the epoch's source indices. Each store has its weight's count, sampled without replacement."""
        dataset, rng = self.sampler.dataset, np.random.default_rng([self.sampler.seed, epoch])
        ends = (dataset.store_weights.cumsum() * self.steps * self.pair_count + 0.5).astype(int)
        indices, offset = [], 0
        for face_count, sample_count in zip(dataset.sources.face_counts, np.diff(ends, prepend=0), strict=True):
            indices.append(offset + np.resize(rng.permutation(face_count), sample_count))
            offset += face_count
        return rng.permutation(np.concatenate(indices))
