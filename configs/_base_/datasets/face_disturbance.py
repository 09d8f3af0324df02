# Face Disturbance on your own real faces. --data names the stores.
downscale = dict(type='Downscale', interpolation_pair=dict(downscale=0, upscale=1), p=0.25)  # nearest, bilinear
pipeline = [
    dict(type='mmram.RandomMargin', margin=(0.05, 0.25)),
    dict(
        type='mmram.TextureDisturbance',
        outer_is_real=True,
        augmentations=[
            dict(type='RGBShift', r_shift_limit=20, g_shift_limit=20, b_shift_limit=20, p=0.3),
            dict(type='HueSaturationValue', hue_shift_limit=0.3, sat_shift_limit=0.3, val_shift_limit=0.3, p=1),
            dict(type='RandomBrightnessContrast', brightness_limit=0.1, contrast_limit=0.1, p=1),
            dict(
                type='OneOf',
                transforms=[
                    dict(downscale, scale_range=(0.5, 0.5)),
                    dict(downscale, scale_range=(0.25, 0.25)),
                    dict(type='Sharpen', alpha=(0.2, 0.5), lightness=(0.5, 1), p=0.5),
                ],
                p=1,
            ),
        ],
    ),
    dict(type='mmram.StructureDisturbance', circles=(2, 6), radius=(1 / 16, 1 / 14)),
    dict(
        type='mmram.SharedAugmentation',
        augmentations=[
            dict(type='HorizontalFlip', p=0.5),
            dict(type='RGBShift', r_shift_limit=20, g_shift_limit=20, b_shift_limit=20, p=0.3),
            dict(type='RandomBrightnessContrast', brightness_limit=0.3, contrast_limit=0.3, p=0.3),
            dict(type='ImageCompression', quality_range=(40, 100), p=0.5),
        ],
    ),
]

train_dataloader = dict(
    batch_size=192,  # over all ranks: 96 real views, 48 with texture anomalies and 48 with structure anomalies
    num_workers=14,  # an upper bound: `mmram train` reduces it to the number of free cores
    persistent_workers=True,
    dataset=dict(
        type='mmram.DisturbedFaces',
        stores=[dict(path='data/real-faces', prepare='folder YOUR_DIRECTORY --label real --split train')],
        pipeline=pipeline,
    ),
    sampler=dict(type='DefaultSampler'),
    batch_sampler=dict(type='mmram.DisturbanceBatchSampler', kinds=dict(texture=1, structure=1)),
    collate_fn=dict(type='mmram.collate_faces'),
)
del downscale, pipeline

test_dataloader = dict(
    batch_size=32,
    num_workers=8,
    dataset=dict(
        type='mmram.FaceCrops',
        stores=[dict(path='data/test-faces', prepare='folder YOUR_DIRECTORY --split test')],
        margin=0.15,
    ),
    sampler=dict(type='DefaultSampler', shuffle=False),
    collate_fn=dict(type='mmram.collate_faces'),
)
test_evaluator = dict(type='mmram.DeepfakeMetric')
test_cfg = dict()
