# The paper's text and nothing more: the real view is the plain crop, and no augmentation is shared.
_base_ = 'rae_vitb_ffpp.py'

train_dataloader = dict(
    dataset=dict(
        changes=dict(
            RandomMargin=dict(margin=(0.15, 0.15)),
            TextureDisturbance=dict(outer_is_real=False),
            SharedAugmentation=None,
        )
    )
)
