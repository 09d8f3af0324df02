# The paper's main baseline: EfficientNet-B4 on self-blended images (Shiohara and Yamasaki, CVPR 2022).
_base_ = 'rae_vitb_ffpp.py'

model = dict(backbone=dict(model_name='efficientnet_b4.ra2_in1k'), neck=None, recovery_head=None, img_size=380)
train_dataloader = dict(
    batch_size=32,
    dataset=dict(changes=dict(TextureDisturbance=dict(shift=0.03, scale=0.05, strengths=(0.25, 0.5, 0.75, 1, 1, 1)))),
    batch_sampler=dict(kinds=dict(structure=0)),
)
optim_wrapper = dict(spared=(), rho_warmup=0, optimizer=dict(lr=1e-3))  # SAM as published
auto_scale_lr = dict(base_batch_size=32)
default_hooks = dict(acceleration=dict(compile=False))  # its blocks differ, so each would be compiled separately
