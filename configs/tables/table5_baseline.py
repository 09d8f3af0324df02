# Table 5, "Baseline": a classifier of texture anomalies.
_base_ = 'table5_ram.py'

model = dict(neck=None, recovery_head=None)
