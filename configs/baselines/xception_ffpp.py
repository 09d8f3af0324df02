# The baseline of FaceForensics++ (Rössler et al., ICCV 2019): Xception, trained on real deepfakes.
_base_ = '../rae_vitb_ffpp.py'
model = dict(backbone=dict(model_name='legacy_xception.tf_in1k'), neck=None, recovery_head=None, img_size=299)
train_dataloader = dict(
    batch_size=32,
    dataset=dict(
        stores=[dict(path='data/ffpp-train-with-fakes', prepare='ffpp FFPP_ROOT --split train')],
        changes=dict(TextureDisturbance=None, StructureDisturbance=None),
    ),
    batch_sampler=dict(kinds=dict(texture=0, structure=0, deepfake=1)),
)
optim_wrapper = dict(rho=0, optimizer=dict(_delete_=True, type='Adam', lr=2e-4, fused=True))
train_cfg = dict(max_epochs=30)
auto_scale_lr = dict(base_batch_size=32)
default_hooks = dict(acceleration=dict(compile=False))  # its blocks differ, so each would be compiled separately
