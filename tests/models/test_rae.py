import pytest
import torch
from torch.nn import functional as F

from mmram.engine.acceleration import accelerate_model
from mmram.models import RAE, MultiLayerTokenFusion
from mmram.models.backbones.base_encoder import get_default_out_indices
from mmram.models.losses import compute_patch_mask, compute_recovery_loss, patchify, unpatchify


@pytest.fixture
def model():
    torch.manual_seed(0)
    return RAE(
        backbone=dict(type='mmram.TimmEncoder', model_name='test_vit', pretrained=False),
        head=dict(type='mmram.ClassificationHead'),
        neck=dict(type='mmram.MultiLayerTokenFusion'),
        recovery_head=dict(type='mmram.RecoveryHead', depth=1),
        img_size=64,
    )


@pytest.fixture
def batch():
    torch.manual_seed(1)
    masks = torch.zeros(2, 64, 64, dtype=torch.uint8)
    masks[:, 20, 20], masks[:, 40, 40] = 255, 100  # the second is the blurred edge's tail
    return dict(
        inputs=torch.randn(4, 3, 64, 64),
        labels=torch.tensor([1, 1, 0, 0]),
        disturbed=torch.tensor([0, 1]),
        targets=torch.randn(2, 3, 64, 64),
        masks=masks,
    )


def test_the_class_score_does_not_depend_on_the_mask(model, batch):
    losses, other = model.loss(**batch), model.loss(**batch | {'masks': 255 - batch['masks']})
    assert losses['loss_cls'] == other['loss_cls'] == F.cross_entropy(model(batch['inputs']), batch['labels'])
    assert losses['loss_rec'] != other['loss_rec']


def test_the_recovery_loss_ignores_unmasked_patches(model, batch):
    elsewhere, inside = batch['targets'] + 5, batch['targets'].clone()
    elsewhere[..., 16:32, 16:32] = batch['targets'][..., 16:32, 16:32]
    inside[..., 31, 31] += 5
    loss = model.loss(**batch)['loss_rec']
    assert model.loss(**batch | {'targets': elsewhere})['loss_rec'] == loss
    assert model.loss(**batch | {'targets': inside})['loss_rec'] != loss


def test_equation_6_is_a_mean_over_masked_pixels_and_zero_without_any():
    target = torch.tensor([[[1.0, -3], [100, 100], [2, 2]]])
    assert compute_recovery_loss(torch.zeros(1, 3, 2), target, torch.tensor([[True, False, True]])) == 2
    assert compute_recovery_loss(torch.zeros(1, 3, 2), target, torch.zeros(1, 3, dtype=torch.bool)) == 0


def test_a_small_mask_weighs_as_much_as_a_large_one():
    target, masked = torch.tensor([[[1.0], [1], [1]], [[5], [0], [0]]]), torch.tensor([[1, 1, 1], [1, 0, 0]]).bool()
    assert compute_recovery_loss(torch.zeros(2, 3, 1), target, masked) == 3


def test_the_recovery_gradient_reaches_every_encoder_block(model, batch):
    weights = [block.attn.qkv.weight for block in model.backbone.get_blocks()]
    assert all(gradient.norm() > 0 for gradient in torch.autograd.grad(model.loss(**batch)['loss_rec'], weights))


def test_the_loss_follows_the_named_rows_and_not_their_order(model, batch):
    order = torch.tensor([2, 1, 3, 0])
    shuffled = batch | {
        'inputs': batch['inputs'][order],
        'labels': batch['labels'][order],
        'disturbed': torch.tensor([3, 1]),
    }
    torch.testing.assert_close(model.loss(**shuffled), model.loss(**batch))


def test_equation_7_adds_a_tenth_of_the_recovery_error(model, batch):
    error = (
        (model.recover_images(batch['inputs'][:2], batch['masks']) - batch['targets'])[..., 16:32, 16:32].abs().mean()
    )
    total, _ = model.parse_losses(losses := model.loss(**batch))
    torch.testing.assert_close(total, losses['loss_cls'] + 0.1 * error)


def test_one_pixel_of_the_binary_mask_masks_its_patch(batch):
    assert compute_patch_mask(batch['masks'], 16).nonzero().tolist() == [[0, 5], [1, 5]]
    assert torch.equal(unpatchify(patchify(batch['inputs'], 16), 16), batch['inputs'])


def test_the_decoder_never_sees_a_masked_token(model):
    tokens, masked = torch.randn(1, 4, 4, 64), torch.arange(16)[None] == 5
    changed = tokens.clone()
    changed[0, 1, 1] += 1
    assert torch.equal(model.recovery_head(tokens, masked), model.recovery_head(changed, masked))


def test_mtf_weights_sum_to_one_over_the_layers():
    neck, maps = MultiLayerTokenFusion([8, 16, 32]), [torch.randn(2, 64 // c, 64 // c, c) for c in (8, 16, 32)]
    layers = neck.stack_layers(maps)
    weights = neck.compute_layer_weights(layers)
    assert weights.shape == (3, 2, 4, 4, 1) and weights.std() > 0
    torch.testing.assert_close(weights.sum(dim=0), torch.ones(2, 4, 4, 1))
    torch.testing.assert_close(neck(maps), sum(weights[i] * layers[i] for i in range(3)))
    assert get_default_out_indices(12) == [3, 7, 11]


def test_the_decoder_runs_on_disturbed_rows_only_and_never_in_testing(model, batch):
    rows = []
    model.recovery_head.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    model.loss(**batch)
    model(batch['inputs'], mode='predict')
    assert rows == [2]


def test_grad_checkpointing_gives_the_same_gradients(model, batch):
    def compute_gradients():
        return torch.autograd.grad(sum(model.loss(**batch).values()), list(model.parameters()))

    expected, calls = compute_gradients(), []
    accelerate_model(model, compile_blocks=False, recompute=True)
    model.backbone.net.blocks[0].norm1.register_forward_pre_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(compute_gradients(), expected)
    assert len(calls) == 2


def test_training_falls_back_to_eager_mode_if_compiling_fails(model, batch, monkeypatch, capsys):
    def fail_to_compile(*_, **__):
        raise RuntimeError('no working C++ compiler')

    expected = model.loss(**batch)
    monkeypatch.setattr(torch, 'compile', fail_to_compile)
    monkeypatch.setattr('mmram.engine.acceleration.print_log', lambda message, *_: print(message))
    accelerate_model(model, compile_blocks=True)
    assert 'no working C++ compiler). Training uncompiled' in capsys.readouterr().out
    torch.testing.assert_close(model.loss(**batch), expected)
