# The paper's Recovery Autoencoder on ViT-B/16.
model = dict(
    type='mmram.RAE',
    # pretrained is True for timm's weights, or the path of a local weights file.
    backbone=dict(type='mmram.TimmEncoder', model_name='vit_base_patch16_224.augreg2_in21k_ft_in1k', pretrained=True),
    head=dict(type='mmram.ClassificationHead'),
    neck=dict(type='mmram.MultiLayerTokenFusion'),
    recovery_head=dict(type='mmram.RecoveryHead', depth=8),
    alpha=0.1,
    img_size=224,
)
