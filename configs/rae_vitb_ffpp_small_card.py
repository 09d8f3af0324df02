# The paper's recipe for a GPU with less memory: activation checkpointing gives the same update.
_base_ = 'rae_vitb_ffpp.py'

default_hooks = dict(acceleration=dict(recompute=True))
