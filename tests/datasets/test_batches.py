from collections import Counter

import numpy as np
import pytest
import torch
from helpers import make_face_store
from mmengine.dataset import DefaultSampler
from mmengine.runner import Runner

from mmram.apis import load_config
from mmram.datasets import DisturbanceBatchSampler, DisturbedFaces, SampleSpec, collate_faces
from mmram.errors import InputError


def build_loader(store, seed=0, config='rae_vitb_ffpp', **changes):
    cfg = load_config(config, {'train_dataloader.dataset.stores': [str(store)], 'train_dataloader.dataset.size': 32})
    options = dict(cfg.train_dataloader, batch_size=8, num_workers=0, persistent_workers=False) | changes
    return Runner.build_dataloader(options, seed=seed)


def load_epoch(batches, index):
    batches.batch_sampler.sampler.set_epoch(index)
    return torch.cat([batch['inputs'] for batch in batches])


def test_the_papers_batch_is_96_48_48(train_store):
    batches = build_loader(train_store, batch_size=192)
    [specs], [batch] = batches.batch_sampler, batches
    assert Counter(spec.view_type for spec in specs) == {'texture': 48, 'structure': 48}
    assert batch['labels'].tolist() == [1] * 96 + [0] * 96
    assert (batch['inputs'].dtype, len(batch['targets']), len(batch['masks'])) == (torch.uint8, 96, 96)


@pytest.mark.parametrize(
    'config', ['rae_vitb_ffpp', 'rae_vitb_ffpp_literal', 'sbi_efficientnet_b4_ffpp', 'rae_plus_cpu']
)
def test_after_the_final_crop_the_mask_is_not_empty_and_the_views_differ(train_store, config):
    [batch] = build_loader(train_store, config=config, batch_size=192, batch_sampler=_get_one_step_sampler(config))
    assert batch['masks'].flatten(1).any(dim=1).all()
    assert (batch['inputs'][:96] != batch['inputs'][96:]).flatten(1).any(dim=1).all()


def _get_one_step_sampler(config):
    return load_config(config).train_dataloader.batch_sampler | {'steps': 1}


def test_no_fake_and_no_test_clip_is_ever_a_source(tmp_path):
    clips = [(0, 0, 'train'), (1, 0, ''), (2, 0, 'val'), (3, 0, 'test'), (4, 1, 'train'), (5, 1, 'test')]
    dataset = DisturbedFaces(make_face_store(tmp_path, clips), [])
    assert dataset.sources.keys[:, 0].tolist() == [0, 1]
    dataset.enable_deepfakes()
    assert dataset.deepfakes.keys[:, 0].tolist() == [4]


def test_a_store_of_test_clips_is_rejected_with_its_counts(test_store):
    with pytest.raises(InputError, match='4 fake clips, 3 real clips of other splits'):
        DisturbedFaces(test_store, [])


def test_deepfakes_replace_half_the_disturbed_views_and_have_no_target(train_store):
    batch = next(iter(build_loader(train_store, config='table2_in_dataset', batch_size=16)))
    assert (batch['labels'].tolist(), len(batch['targets'])) == ([1] * 8 + [0] * 8, 4)


def test_samples_depend_on_the_seed_and_epoch_but_not_on_the_worker_count(train_store):
    persistent = build_loader(train_store, num_workers=2, persistent_workers=True)
    first, second = load_epoch(persistent, 0), load_epoch(persistent, 1)
    assert torch.equal(first, load_epoch(build_loader(train_store), 0))
    assert torch.equal(second, load_epoch(build_loader(train_store), 1))
    views = torch.cat([first, second, load_epoch(build_loader(train_store, seed=1), 0)])
    assert len(views.unique(dim=0)) == len(views)


def test_ranks_divide_the_global_batch(train_store):
    def sample_specs(rank, world_size, batch_size=8):
        sampler = DefaultSampler(DisturbedFaces(train_store, []), seed=0)
        sampler.rank, sampler.world_size = rank, world_size
        return next(iter(DisturbanceBatchSampler(sampler, batch_size)))

    assert sorted(sample_specs(0, 2) + sample_specs(1, 2)) == sorted(sample_specs(0, 1))
    assert [spec.view_type for spec in sample_specs(1, 2)] == ['texture', 'structure']
    with pytest.raises(InputError, match='multiple of 8'):
        sample_specs(0, 2, batch_size=12)


def test_an_epoch_is_one_pass_and_weights_set_each_stores_fraction(train_store, tmp_path):
    def sample_sources(stores, **options):
        sampler = DisturbanceBatchSampler(DefaultSampler(DisturbedFaces(stores, []), seed=0), 4, **options)
        return np.array([spec.source_index for batch in sampler for spec in batch])

    other = make_face_store(tmp_path, [(20,), (21,)])
    assert sorted(sample_sources([train_store, other])) == list(range(8))
    weighted = sample_sources([dict(path=train_store, weight=1), dict(path=other, weight=3)], steps=50)
    assert (weighted >= 6).mean() == 0.75


def test_stock_batches_are_bgr_with_a_labelled_sample_for_each_row(train_store):
    sample = build_loader(train_store).dataset[SampleSpec(0, 'texture', (0,))]
    native, stock = collate_faces([sample]), collate_faces([sample], stock=True)
    assert torch.equal(stock['inputs'], native['inputs'].flip(1))
    assert [int(row.gt_label) for row in stock['data_samples']] == [1, 0]


def test_the_log_does_not_call_deepfakes_left_out_when_they_are_trained_on(train_store):
    assert 'left out: 2 fake clips' in build_loader(train_store).dataset.describe_stores()[0]
    [line] = build_loader(train_store, config='table2_in_dataset').dataset.describe_stores()
    assert 'and 2 deepfake faces; left out: nothing' in line


def test_view_types_that_do_not_divide_a_batch_rotate(train_store):
    sampler = DefaultSampler(DisturbedFaces(train_store, []), seed=0)
    batches = DisturbanceBatchSampler(sampler, 4, dict(a=2, b=1), steps=3, exact=False)
    assert Counter(spec.view_type for batch in batches for spec in batch) == {'a': 4, 'b': 2}


def test_a_step_is_changed_or_dropped_by_its_name(train_store):
    pipeline = [dict(type='mmram.RandomMargin'), dict(type='mmram.SharedAugmentation')]
    changes = dict(RandomMargin=dict(tighten=0.1), SharedAugmentation=None)
    assert [step.tighten for step in DisturbedFaces(train_store, pipeline, changes=changes).pipeline.transforms] == [
        0.1
    ]
    with pytest.raises(InputError, match='It has RandomMargin, SharedAugmentation'):
        DisturbedFaces(train_store, pipeline, changes=dict(Margin=None))


def test_a_batch_holds_the_indices_of_its_generated_rows():
    image = np.zeros((8, 8, 3), np.uint8)
    samples = [{'real': image, 'generated': image}, {'real': image, 'deepfake': image}]
    assert collate_faces(samples)['generated'].tolist() == [1]
    assert 'generated' not in collate_faces(samples[1:])
