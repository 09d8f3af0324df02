# RAE on mmpretrain's own ViT-B, with the normalisation of that model's config.
_base_ = '../rae_vitb_ffpp.py'

weights = (
    'https://download.openmmlab.com/mmclassification/v0/vit/vit-base-p16_pt-32xb128-mae_in1k_20220623-4c544545.pth'
)
model = dict(
    backbone=dict(
        _delete_=True,
        type='VisionTransformer',
        arch='base',
        patch_size=16,
        init_cfg=dict(type='Pretrained', checkpoint=weights, prefix='backbone'),
    ),
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
)
