# Table 4: frame AUC of each DeepFakeFace subset against wiki. Test a checkpoint of rae_vitb_ffpp.
_base_ = '../rae_vitb_ffpp.py'

test_dataloader = dict(dataset=dict(stores=[dict(path='data/dff', prepare='dff DFF_ROOT')]))
