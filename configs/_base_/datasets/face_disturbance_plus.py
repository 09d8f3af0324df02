# Face Disturbance with tighter crops, a shifted blend, and Swap Disturbance, which blends in another real face.
_base_ = 'face_disturbance.py'

margin, texture, structure, shared = _base_.train_dataloader.dataset.pipeline
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(margin, tighten=0.2),
            dict(texture, shift=0.03, scale=0.05, strengths=(0.25, 0.5, 0.75, 1, 1, 1)),
            structure,
            dict(type='mmram.SwapDisturbance'),
            shared,
        ]
    ),
    batch_sampler=dict(kinds=dict(texture=1, structure=1, swap=2)),
)
del margin, texture, structure, shared
