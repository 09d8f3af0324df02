# Table 5, "+RAM": texture anomalies, with a decoder that recovers the face from the last layer.
_base_ = 'table5_structure.py'

train_dataloader = dict(batch_sampler=dict(kinds=dict(structure=0)))
