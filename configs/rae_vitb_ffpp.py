# The paper's recipe (section 4.1). Testing it gives Table 1.
_base_ = [
    '_base_/models/rae_vitb.py',
    '_base_/datasets/ffpp.py',
    '_base_/schedules/sam_100e.py',
    '_base_/default_runtime.py',
]
