# The foundation-model baseline: CLIP ViT-L/14 with its norms and biases tuned on real deepfakes.
_base_ = 'xception_ffpp.py'
model = dict(
    backbone=dict(model_name='vit_large_patch14_clip_quickgelu_224.openai', tune='norms'),
    head=dict(normalize=True),
    img_size=224,
)
default_hooks = dict(acceleration=dict(compile=None))
