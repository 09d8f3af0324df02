# Table 5's full method, scaled down to two CPU cores: ViT-Tiny, two decoder blocks and AdamW, on 96,000 views.
_base_ = [
    '../_base_/models/rae_vitb.py',
    '../_base_/datasets/face_disturbance.py',
    '../_base_/schedules/adamw.py',
    '../_base_/default_runtime.py',
]
model = dict(
    backbone=dict(model_name='vit_tiny_patch16_224.augreg_in21k_ft_in1k'), recovery_head=dict(depth=2), img_size=128
)
optim_wrapper = dict(optimizer=dict(lr=1.5e-4))
train_dataloader = dict(
    batch_size=32, dataset=dict(changes=dict(RandomMargin=dict(max_side=192))), batch_sampler=dict(steps=500)
)
train_cfg = dict(max_epochs=6)
auto_scale_lr = dict(base_batch_size=32)
default_hooks = dict(checkpoint=dict(interval=1, max_keep_ckpts=6))
