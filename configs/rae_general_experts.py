# The shipped detector: rae_general, with linear probes that tools/build_detector.py fits to its trained backbone.
_base_ = 'rae_general.py'
first_stage = 'rae_general'
model = dict(head=dict(type='mmram.Experts', top=0.05, whole_face=0.3, likeness_axes=192))
inference_cfg = dict(flip_images=True)
# The margin is wider than in training, which lowers the variance of real faces' scores.
test_dataloader = dict(dataset=dict(margin=0.1, antialias=True))

donor = dict(type='mmram.DonorDisturbance')
donor_types = [*['donor_part'] * 5, 'donor_soft', 'donor_soft', 'donor_sharp']
pseudo_fake_types = ['texture', 'structure', 'swap', 'mouth', 'resolution', 'average', 'mirror', *donor_types[-4:]]
generated_types = ['generated', 'generated_video']
# Changes to the pipeline, which keep high-quality faces at a high quality.
mild = dict(
    SharedRetouch=None,
    SharedCaption=None,
    SharedAugmentation=dict(
        augmentations=[
            dict(type='HorizontalFlip', p=0.5),
            dict(type='RGBShift', r_shift_limit=15, g_shift_limit=15, b_shift_limit=15, p=0.2),
            dict(type='RandomBrightnessContrast', brightness_limit=0.15, contrast_limit=0.2, p=0.3),
            dict(type='ToGray', p=0.05),
        ]
    ),
    SharedCompression=dict(video=0.4, crf=(16, 32), sides=(130, 400), jpeg=0.6, quality=(60, 100)),
)
clean = dict(mild, SharedAugmentation=None, SharedCompression=None)

probes = dict(
    dataset=dict(
        antialias=True,
        pipeline=[
            dict(type='mmram.RandomMargin', margin=(0.08, 0.2), tighten=0.12, max_side=288),
            dict(
                type='mmram.TextureDisturbance',
                outer_is_real=False,
                shift=0.03,
                scale=0.05,
                strengths=(0.3, 0.5, 0.75, 1, 1, 1),
            ),
            dict(type='mmram.StructureDisturbance'),
            dict(type='mmram.SwapDisturbance'),
            dict(type='mmram.MouthDisturbance'),
            dict(type='mmram.ResolutionDisturbance'),
            dict(type='mmram.AverageDisturbance'),
            dict(type='mmram.MirrorDisturbance'),
            dict(donor, kind='donor_part', regions=('mouth', 'mouth', 'eyes'), sides=(70, 220)),
            dict(donor, kind='donor_soft', sides=(60, 130)),
            dict(donor, kind='donor_sharp'),
            dict(type='mmram.SharedRetouch', prob=0.2),
            dict(
                type='mmram.SharedAugmentation',
                augmentations=[
                    dict(type='Rotate', limit=7, border_mode=4, p=0.5),  # reflected borders
                    dict(type='HorizontalFlip', p=0.5),
                    dict(type='RandomGamma', gamma_limit=(70, 140), p=0.7),
                    dict(type='ColorJitter', brightness=0.2, contrast=0.2, saturation=0.3, hue=0.02, p=0.7),
                    dict(type='ToGray', p=0.06),
                    dict(type='GaussianBlur', sigma_limit=(0.5, 1.5), p=0.15),
                    dict(type='UnsharpMask', sigma_limit=(0.5, 1.5), alpha=(0.3, 1), threshold=0, p=0.3),
                    dict(type='GaussNoise', std_range=(0.004, 0.024), p=0.1),
                ],
            ),
            dict(type='mmram.SharedCaption', prob=0.08),
            dict(
                type='mmram.SharedCompression', video=0.55, crf=(15, 38), sides=(80, 400), jpeg=0.8, quality=(30, 100)
            ),
        ],
    ),
    generated=[
        # Generated photos and generated video have different cues, so photos also get a regression of their own.
        dict(weight=0.375, c=0.003, views=[dict(kinds=['generated'], pair_count=2200, changes=mild)]),
        dict(
            weight=1.5,
            c=0.01,
            shift=-3.3,  # so that a real face's score is mostly that of the output `altered`
            views=[
                dict(kinds=generated_types, pair_count=1400),
                dict(kinds=generated_types, pair_count=1700, changes=clean),
            ],
        ),
    ],
    whole_face=[dict(weight=1, c=0.01, views=[dict(kinds=donor_types, pair_count=1100, changes=mild)])],
    retouch_correction=dict(
        retouched=[dict(kinds=['structure'], pair_count=500, changes=dict(clean, SharedRetouch=dict(prob=1)))],
        unchanged=[
            dict(kinds=pseudo_fake_types, pair_count=900),
            dict(kinds=['deepfake'], pair_count=700),
            dict(kinds=['deepfake', 'structure'], pair_count=600, changes=clean),
        ],
        target_weight=2,
        ridge=0.3,
        strength=1.25,
    ),
    identity_embedding=[dict(kinds=donor_types, pair_count=3300, changes=mild)],
)
del donor, donor_types, pseudo_fake_types, generated_types, mild, clean
