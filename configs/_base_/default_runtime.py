custom_imports = dict(imports=['mmram.registry'])
default_scope = 'mmpretrain'
runner_type = 'mmram.Runner'
randomness = dict(seed=0)

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=25),
    checkpoint=dict(type='CheckpointHook', interval=5, max_keep_ckpts=2),
    # compile=None compiles on a GPU only. recompute=True is activation checkpointing.
    acceleration=dict(type='mmram.AccelerationHook', compile=None, recompute=False),
    input_size=dict(type='mmram.InputSizeHook'),
    model_card=dict(type='mmram.ModelCardHook'),
    recovery_panel=dict(type='mmram.RecoveryPanelHook'),
)
log_processor = dict(window_size=25)
visualizer = dict(
    type='mmengine.Visualizer', vis_backends=[dict(type='LocalVisBackend'), dict(type='TensorboardVisBackend')]
)
env_cfg = dict(mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0), dist_cfg=dict(backend='nccl'))
