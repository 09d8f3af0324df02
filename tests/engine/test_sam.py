import copy

import pytest
import torch
from helpers import make_tiny_config
from mmengine.logging import MessageHub
from mmengine.model import BaseModel
from mmengine.optim import LinearLR, OptimWrapper
from torch import nn

from mmram.apis import load_config, train
from mmram.engine import SAMOptimWrapper


class ToyModel(BaseModel):
    def __init__(self, *layers):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 8), *layers, nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x, y, mode='loss'):
        return {'loss': (self.net(x) - y).square().mean()}


def make_batches(count):
    generator = torch.Generator().manual_seed(1)
    return [
        dict(x=torch.randn(6, 4, generator=generator), y=torch.randn(6, 1, generator=generator)) for _ in range(count)
    ]


def build_wrapper(model, wrapper_class=SAMOptimWrapper, **kwargs):
    wrapper = wrapper_class(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), **kwargs)
    wrapper.initialize_count_status(model, 0, 100)
    return wrapper


def train_with_wrapper(model, data, *wrapper_class, **kwargs):
    wrapper = build_wrapper(model, *wrapper_class, **kwargs)
    torch.manual_seed(2)
    for batch in data:
        model.train_step(batch, wrapper)
    return model.state_dict()


def compute_sam_gradient(model, batch, rho):
    state = torch.get_rng_state()
    gradient = torch.autograd.grad(model(**batch)['loss'], model.parameters())
    norm = torch.cat([partial_gradient.flatten() for partial_gradient in gradient]).norm()
    perturbed_model = copy.deepcopy(model)
    for weight, partial_gradient in zip(perturbed_model.parameters(), gradient, strict=True):
        weight.data += rho * partial_gradient / norm
    torch.set_rng_state(state)
    return torch.autograd.grad(perturbed_model(**batch)['loss'], perturbed_model.parameters())


def train_reference(model, data, rho, accumulate=1, clip=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(2)
    for start in range(0, len(data), accumulate):
        gradients = [compute_sam_gradient(model, batch, rho) for batch in data[start : start + accumulate]]
        for weight, *parts in zip(model.parameters(), *gradients, strict=True):
            weight.grad = sum(parts) / accumulate
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize(('accumulate', 'clip'), [(1, None), (2, None), (2, 0.1)])
def test_update_matches_reference_with_dropout_and_batchnorm(accumulate, clip):
    def model():
        return ToyModel(nn.BatchNorm1d(8), nn.Dropout(0.3))

    options = dict(rho=0.5, accumulative_counts=accumulate, clip_grad=clip and dict(max_norm=clip))
    actual = train_with_wrapper(model(), make_batches(4), **options)
    torch.testing.assert_close(actual, train_reference(model(), make_batches(4), 0.5, accumulate, clip))
    assert not torch.allclose(
        actual['net.0.weight'], train_reference(model(), make_batches(4), 0, accumulate, clip)['net.0.weight']
    )


def test_rho_0_is_plain_training():
    actual, expected = (
        train_with_wrapper(ToyModel(), make_batches(3), rho=0),
        train_with_wrapper(ToyModel(), make_batches(3), OptimWrapper),
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize('dtype', ['bfloat16', 'float16'])
def test_mixed_precision_follows_full_precision(dtype):
    model, output_dtypes = ToyModel(), set()
    model.net[0].register_forward_hook(lambda _, __, output: output_dtypes.add(output.dtype))
    wrapper = build_wrapper(model, rho=0.5, dtype=dtype, clip_grad=dict(max_norm=0.5))
    wrapper.scaler._init_scale = 1024.0  # the default overflows at first, and those steps are skipped
    for batch in make_batches(3):
        model.train_step(batch, wrapper)
    assert output_dtypes == {getattr(torch, dtype)}
    torch.testing.assert_close(
        model.state_dict(), train_reference(ToyModel(), make_batches(3), 0.5, clip=0.5), atol=5e-3, rtol=0
    )


def test_overflow_in_float16_skips_the_step_and_the_scale_is_saved():
    model = ToyModel()
    wrapper, before = build_wrapper(model, dtype='float16'), copy.deepcopy(model.state_dict())
    model.train_step(dict(x=torch.ones(2, 4), y=torch.full((2, 1), 1e3)), wrapper)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    resumed = build_wrapper(ToyModel(), dtype='float16')
    resumed.load_state_dict(wrapper.state_dict())
    assert resumed.scaler.get_scale() == 2**15


def test_scheduler_drives_the_base_optimizer():
    model = ToyModel()
    scheduler = LinearLR(wrapper := build_wrapper(model), start_factor=0.5, end=2, by_epoch=False)
    assert wrapper.optimizer.param_groups[0]['lr'] == 0.05
    model.train_step(make_batches(1)[0], wrapper)
    scheduler.step()
    assert wrapper.optimizer.param_groups[0]['lr'] == pytest.approx(0.1)


def test_it_never_falls_back_to_plain_training_silently():
    model = ToyModel()
    with pytest.raises(RuntimeError, match='initialize_count_status'):
        model.train_step(make_batches(1)[0], SAMOptimWrapper(torch.optim.SGD(model.parameters(), lr=0.1)))


def test_fused_sgd_recovers_from_an_overflow_in_its_first_step(monkeypatch):
    monkeypatch.setattr(torch, 'empty_like', lambda tensor: torch.full_like(tensor, torch.nan))  # as memory may be
    model = ToyModel()
    wrapper = SAMOptimWrapper(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, fused=True), 0.05, 'float16')
    wrapper.initialize_count_status(model, 0, 100)
    overflowing = dict(x=torch.ones(2, 4), y=torch.full((2, 1), 1e3))
    losses = [model.train_step(batch, wrapper)['loss'] for batch in [overflowing, *make_batches(1) * 20]]
    assert losses[-1] < losses[1]


def test_step_grows_over_its_warm_up():
    reference = ToyModel()
    first = train_reference(reference, make_batches(1), 0.5 / 25)
    torch.testing.assert_close(train_with_wrapper(ToyModel(), make_batches(1), rho=0.5, rho_warmup=0.25), first)


@pytest.mark.parametrize(('changes', 'learns'), [({}, True), (dict(spared=(), rho_warmup=0), False)])
def test_pretrained_vit_learns_under_the_papers_sam_and_stalls_under_plain_sam(tmp_path, train_store, changes, learns):
    """It downloads ViT-Tiny."""
    cfg = make_tiny_config(
        tmp_path,
        model__backbone=dict(
            model_name='vit_tiny_patch16_224.augreg_in21k_ft_in1k', pretrained=True, depth=4, tune='all'
        ),
        model__recovery_head=None,
        train_dataloader__dataset__pipeline=[
            dict(type='mmram.StructureDisturbance', circles=(5, 6), radius=(0.1, 0.12))
        ],
        train_dataloader__batch_sampler__kinds__texture=0,
        train_dataloader__batch_sampler__steps=100,
        param_scheduler=None,
    )
    cfg.optim_wrapper = load_config('rae_vitb_ffpp').optim_wrapper | changes | dict(dtype='float32')
    cfg.optim_wrapper.optimizer.lr = 3e-3  # for so short a run
    train(cfg, [train_store])
    loss = MessageHub.get_current_instance().get_scalar('train/loss_cls').mean(15)
    assert cfg.optim_wrapper.rho == 0.05 and ((loss < 0.5) == learns), loss
