# Trains a detector on a CPU in minutes: the patch head learns from the cached features of a frozen CLIP.
_base_ = [
    '_base_/models/clip_patches.py',
    '_base_/datasets/face_disturbance_general.py',
    '_base_/schedules/adamw.py',
    '_base_/default_runtime.py',
]
train_dataloader = dict(batch_size=16, batch_sampler=dict(steps=75))
train_cfg = dict(max_epochs=6, cached_batches=48)
default_hooks = dict(checkpoint=dict(interval=1))
