# The paper names no base optimizer. Its learning rate suits SGD, which self-blended images use too.
# Nor does it give rho. A ViT learns at the usual 0.05 if rho warms up and the ascent step excludes the head.
# With a few dozen views in a batch, over all ranks, lower rho to 0.005.
optim_wrapper = dict(
    type='mmram.SAMOptimWrapper',
    rho=0.05,
    rho_warmup=0.25,
    dtype='auto',
    optimizer=dict(type='SGD', lr=8e-4, momentum=0.9, fused=True),
)
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
train_cfg = dict(type='mmram.EpochLoop', max_epochs=100)
auto_scale_lr = dict(base_batch_size=192)
