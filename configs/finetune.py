# Fine-tunes a saved model on your own real and fake clips. Pseudo-fakes stay in each batch, to limit forgetting.
_base_ = [
    '_base_/datasets/face_disturbance_general.py',
    '_base_/schedules/adamw.py',
    '_base_/default_runtime.py',
]
# Without a `type`, the architecture comes from --from. These values apply if its description sets no tuning mode.
model = dict(backbone=dict(tune='lora', lora_rank=16))
find_unused_parameters = True
optim_wrapper = dict(optimizer=dict(lr=5e-4), paramwise_cfg=dict(backbone_lr_mult=0.4), clip_grad=dict(max_norm=2))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=10),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
train_dataloader = dict(
    batch_size=16,
    dataset=dict(changes=dict(SharedCompression=dict(video=0.3, jpeg=0.2))),  # your clips are compressed already
    batch_sampler=dict(
        steps=80, kinds=dict(deepfake=4, swap=1, mouth=1, average=1, structure=0, resolution=0, mirror=0)
    ),
)
train_cfg = dict(max_epochs=1)
