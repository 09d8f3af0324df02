# Table 5, "+I_sa": half of the disturbed views have structure anomalies.
_base_ = 'table5_mtf.py'

model = dict(neck=dict(type='mmram.LastLayerNeck'))
