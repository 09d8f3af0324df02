# RAE for two CPU cores: ViT-Tiny, a two-block decoder, and no SAM. Such a short run needs PatchHead and face swaps.
_base_ = [
    '_base_/models/rae_vitb.py',
    '_base_/datasets/face_disturbance_plus.py',
    '_base_/schedules/adamw.py',
    '_base_/default_runtime.py',
]

model = dict(
    backbone=dict(model_name='vit_tiny_patch16_224.augreg_in21k_ft_in1k', tune='norms'),
    head=dict(type='mmram.PatchHead'),
    recovery_head=dict(depth=2),
)
find_unused_parameters = True  # the patch head does not read the pooled vector

train_dataloader = dict(batch_size=16, batch_sampler=dict(steps=100))
train_cfg = dict(max_epochs=6)
default_hooks = dict(checkpoint=dict(interval=1))
