# The views of rae_plus_cpu and rae_general: four more disturbances that imitate generators, under video compression.
_base_ = 'face_disturbance_plus.py'

margin, texture, structure, swap, _ = _base_.train_dataloader.dataset.pipeline
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(margin, max_side=320),
            texture,
            structure,
            swap,
            dict(type='mmram.MouthDisturbance'),
            dict(type='mmram.ResolutionDisturbance'),
            dict(type='mmram.AverageDisturbance'),
            dict(type='mmram.MirrorDisturbance'),
            dict(
                type='mmram.SharedAugmentation',
                augmentations=[
                    dict(type='HorizontalFlip', p=0.5),
                    dict(type='RGBShift', r_shift_limit=20, g_shift_limit=20, b_shift_limit=20, p=0.3),
                    dict(type='RandomBrightnessContrast', brightness_limit=0.15, contrast_limit=0.3, p=0.3),
                    dict(type='RandomGamma', gamma_limit=(70, 220), p=0.15),
                    dict(type='ToGray', p=0.04),
                    dict(type='GaussianBlur', sigma_limit=(0.5, 1.5), p=0.07),
                    dict(type='GaussNoise', std_range=(0.008, 0.03), p=0.07),
                ],
            ),
            dict(type='mmram.SharedCompression'),
        ]
    ),
    batch_sampler=dict(
        kinds=dict(texture=1, structure=1, swap=2, mouth=2, resolution=1, average=2, mirror=2), exact=False
    ),
)
del margin, texture, structure, swap, _
