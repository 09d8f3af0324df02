# AdamW for short runs, whose epochs have a fixed number of steps. rho=0 disables SAM.
optim_wrapper = dict(
    type='mmram.SAMOptimWrapper',
    rho=0,
    rho_warmup=0.25,
    dtype='auto',
    optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.05, fused=True),
    constructor='mmram.LayerDecayConstructor',
    paramwise_cfg=dict(layer_decay_rate=1, backbone_lr_mult=1),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
train_cfg = dict(type='mmram.EpochLoop', max_epochs=10)
auto_scale_lr = dict(base_batch_size=16)
