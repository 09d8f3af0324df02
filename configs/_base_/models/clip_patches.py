# CLIP ViT-B/16, truncated after block 8, with the patch head. Shallower blocks respond to compression, not forgery.
model = dict(
    type='mmram.RAE',
    backbone=dict(
        type='mmram.TimmEncoder',
        model_name='vit_base_patch16_clip_quickgelu_224.openai',
        pretrained=True,
        depth=8,
        layers=[-1],
        tune='none',
    ),
    head=dict(type='mmram.PatchHead'),
    img_size=192,
)
find_unused_parameters = True  # the patch head does not read the pooled vector
