# Table 5's baseline, scaled down as in table5_small_mtf.
_base_ = 'table5_small_mtf.py'

model = dict(neck=None, recovery_head=None)
train_dataloader = dict(batch_sampler=dict(kinds=dict(structure=0)))
