# The first half of CLIP ViT-L/14 with adapters and the patch head, trained on real faces only: it sees no deepfake.
_base_ = 'rae_plus_cpu.py'
model = dict(
    backbone=dict(
        model_name='vit_large_patch14_clip_quickgelu_224.openai', depth=12, tune='lora', lora_rank=16, frozen_blocks=4
    ),
    img_size=140,
)
optim_wrapper = dict(paramwise_cfg=dict(backbone_lr_mult=0.3), clip_grad=dict(max_norm=2))
train_dataloader = dict(
    dataset=dict(changes=dict(SharedCompression=dict(video=0.8, crf=(18, 40), sides=(80, 400)))),
    batch_sampler=dict(steps=250),
)
train_cfg = dict(max_epochs=8)
default_hooks = dict(averaging=dict(type='mmram.WeightAverageHook'))
test_dataloader = dict(dataset=dict(margin=0.05))
