import copy

import pytest
import timm
import torch
from mmengine.optim import build_optim_wrapper
from safetensors.torch import save_file

from mmram.errors import InputError
from mmram.models import RAE
from mmram.models.backbones.peft import merge_lora_adapters


def make_timm_config(name, **arguments):
    return dict(type='mmram.TimmEncoder', model_name=name, **{'pretrained': False} | arguments)


def build_model(backbone, size=64, **arguments):
    return RAE(
        backbone,
        head=dict(type='mmram.ClassificationHead', normalize=True),
        neck=dict(type='mmram.MultiLayerTokenFusion'),
        recovery_head=dict(type='mmram.RecoveryHead', depth=1),
        img_size=size,
        **arguments,
    )


SMALL_VIT_ARGUMENTS = dict(depth=3, embed_dim=48, num_heads=3)
VIT = dict(type='VisionTransformer', arch=dict(embed_dims=32, num_layers=4, num_heads=2, feedforward_channels=64))
BACKBONES = {
    'another depth and patch size': (make_timm_config('test_vit', depth=5, patch_size=8), 64),
    'a distillation token': (make_timm_config('deit_tiny_distilled_patch16_224', **SMALL_VIT_ARGUMENTS), 64),
    'no prefix token': (make_timm_config('test_vit', class_token=False, global_pool='avg'), 64),
    'CLIP': (make_timm_config('vit_base_patch16_clip_224.openai', **SMALL_VIT_ARGUMENTS), 64),
    'DINOv2 with registers': (make_timm_config('vit_small_patch14_reg4_dinov2.lvd142m', **SMALL_VIT_ARGUMENTS), 56),
    'DINOv3': (make_timm_config('vit_small_patch16_dinov3.lvd1689m', **SMALL_VIT_ARGUMENTS), 64),
    'ConvNeXt': (make_timm_config('test_convnext'), 64),
    'Swin': (make_timm_config('swin_tiny_patch4_window7_224', embed_dim=12, depths=(1, 1, 1, 1), window_size=2), 64),
    'mmpretrain ViT': (VIT, 64),
    'mmpretrain ConvNeXt': (dict(type='ConvNeXt', arch=dict(depths=[1] * 4, channels=[8, 16, 32, 64])), 64),
    'mmpretrain Swin': (
        dict(type='SwinTransformer', window_size=2, arch=dict(embed_dims=8, depths=[1] * 4, num_heads=[1] * 4)),
        64,
    ),
}


@pytest.mark.parametrize(('backbone', 'size'), BACKBONES.values(), ids=BACKBONES)
def test_rae_runs_on_any_backbone_and_trains_every_weight(backbone, size):
    model, images = build_model(backbone, size), torch.randn(2, 3, size, size)
    model.init_weights()
    losses = model.loss(
        images, torch.tensor([1, 0]), torch.tensor([0]), images[:1], torch.full((1, size, size), 255).byte()
    )
    sum(losses.values()).backward()
    # A weight without a gradient would stop distributed training.
    assert not [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]
    assert losses['loss_rec'] > 0 and len(model.backbone.get_blocks()) >= 3


def test_the_normalisation_is_that_of_the_weights():
    def get_mean(*arguments, **options):
        return (build_model(*arguments, **options).data_preprocessor.mean.flatten() / 255).tolist()

    assert get_mean(make_timm_config('vit_tiny_patch16_224.augreg_in21k_ft_in1k', **SMALL_VIT_ARGUMENTS)) == [0.5] * 3
    assert get_mean(*BACKBONES['CLIP']) == pytest.approx([0.4815, 0.4578, 0.4082], abs=1e-4)
    pretrained = VIT | dict(init_cfg=dict(type='Pretrained', checkpoint='vit.pth'))
    assert get_mean(pretrained, data_preprocessor=dict(mean=[51] * 3, std=[1] * 3)) == pytest.approx([0.2] * 3)
    with pytest.raises(InputError, match='data_preprocessor'):
        build_model(pretrained)


@pytest.mark.parametrize('tune', ['all', 'norms', 'lora', 'none'])
def test_weights_from_a_file_give_timms_own_features(tmp_path, tune):
    source, images = timm.create_model('test_vit', img_size=64).eval(), torch.randn(2, 3, 64, 64)
    save_file(source.state_dict(), tmp_path / 'vit.safetensors')
    model = build_model(make_timm_config('test_vit', pretrained=str(tmp_path / 'vit.safetensors'), tune=tune))
    model.init_weights()
    expected = source.forward_head(source.forward_features(images), pre_logits=True)
    torch.testing.assert_close(model.eval().extract_feat(images), expected)

    trainable = [name for name, weight in model.backbone.named_parameters() if weight.requires_grad]
    substrings = {'all': [''], 'norms': ['norm', 'bias'], 'lora': ['lora_'], 'none': []}[tune]
    assert trainable == [
        name for name, _ in model.backbone.named_parameters() if any(substring in name for substring in substrings)
    ]


def test_a_smaller_depth_takes_the_first_blocks_of_a_file(tmp_path, caplog):
    save_file(state := timm.create_model('test_vit', img_size=64).state_dict(), tmp_path / 'vit.safetensors')
    model = build_model(make_timm_config('test_vit', pretrained=str(tmp_path / 'vit.safetensors'), depth=3))
    model.init_weights()
    assert len(model.backbone.net.blocks) == 3
    assert all(torch.equal(weight, state[name]) for name, weight in model.backbone.net.state_dict().items())
    assert 'Unexpected keys' not in caplog.text


@pytest.mark.parametrize('name', ['test_vit', 'test_resnet'])
@pytest.mark.parametrize('defect', ['prefixed', 'partial'])
def test_a_file_that_would_leave_weights_random_is_rejected(tmp_path, name, defect):
    state = timm.create_model(name).state_dict()
    if defect == 'prefixed':
        state = {f'backbone.{key}': weight for key, weight in state.items()}
    else:
        del state[[key for key, weight in state.items() if weight.ndim > 1][-2]]
    save_file(state, tmp_path / 'weights.safetensors')
    with pytest.raises(InputError, match='The pretrained weights have no'):
        build_model(make_timm_config(name, pretrained=str(tmp_path / 'weights.safetensors'))).init_weights()


def test_merged_adapters_give_the_same_scores_in_the_plain_network():
    model, images = build_model(make_timm_config('test_vit', tune='lora')).eval(), torch.randn(2, 3, 64, 64)
    for name, weight in model.named_parameters():
        if 'lora_up' in name:
            torch.nn.init.normal_(weight, std=0.1)
    expected, plain = model.extract_feat(images), build_model(make_timm_config('test_vit')).eval()
    merge_lora_adapters(model)
    plain.load_state_dict(model.state_dict())
    torch.testing.assert_close(plain.extract_feat(images), expected, atol=1e-4, rtol=0)


def test_layer_decay_halves_the_learning_rate_per_block():
    model = build_model(make_timm_config('test_vit', depth=3))
    wrapper = build_optim_wrapper(
        model,
        dict(
            optimizer=dict(type='AdamW', lr=1, weight_decay=0.1),
            constructor='mmram.LayerDecayConstructor',
            paramwise_cfg=dict(layer_decay_rate=0.5, backbone_lr_mult=0.5),
        ),
    )
    groups = {weight: group for group in wrapper.optimizer.param_groups for weight in group['params']}
    net = model.backbone.net
    layers = [net.patch_embed.proj, *(block.mlp.fc1 for block in net.blocks), model.head.fc]
    assert [groups[layer.weight]['lr'] for layer in layers] == [1 / 32, 1 / 16, 1 / 8, 1 / 4, 1]
    assert [groups[weight]['weight_decay'] for weight in model.head.parameters()] == [0.1, 0]


@pytest.mark.parametrize(('tune', 'learns'), [('none', False), ('lora', False), ('norms', True)])
def test_a_frozen_batchnorm_keeps_its_statistics(tune, learns):
    model = build_model(make_timm_config('test_resnet', tune=tune)).train()
    before = copy.deepcopy(dict(model.backbone.named_buffers()))
    model(torch.randn(2, 3, 64, 64))
    assert any(not torch.equal(buffer, before[name]) for name, buffer in model.backbone.named_buffers()) == learns


@pytest.mark.parametrize('tune', ['all', 'norms', 'lora'])
def test_frozen_blocks_and_all_below_them_do_not_learn(tune):
    model = build_model(make_timm_config('test_vit', depth=4, layers=[2, -1], tune=tune, frozen_blocks=2))
    trained = {name.split('.')[1] for name, weight in model.backbone.net.named_parameters() if weight.requires_grad}
    assert trained - {'weight', 'bias'} == {'2', '3'}
    assert len(model.backbone(torch.zeros(1, 3, 64, 64))[1]) == 2


@pytest.mark.parametrize('name', ['ConvNeXt', 'mmpretrain ViT'])
def test_grad_checkpointing_keeps_the_keys_and_gradients_of_any_backbone(name):
    model, images = build_model(*BACKBONES[name]), torch.randn(2, 3, 64, 64)
    names, expected = list(model.state_dict()), torch.autograd.grad(model(images).sum(), next(model.parameters()))
    model.enable_grad_checkpointing()
    torch.testing.assert_close(torch.autograd.grad(model(images).sum(), next(model.parameters())), expected)
    assert list(model.state_dict()) == names
