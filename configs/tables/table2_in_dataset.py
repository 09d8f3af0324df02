# Table 2: real deepfakes replace half of the disturbed views, and each FF++ method gets its AUC.
_base_ = '../rae_vitb_ffpp.py'

train_dataloader = dict(
    dataset=dict(stores=[dict(path='data/ffpp-train-with-fakes', prepare='ffpp FFPP_ROOT --split train')]),
    batch_sampler=dict(kinds=dict(texture=1, structure=1, deepfake=2)),
)
test_dataloader = dict(dataset=dict(stores=[dict(path='data/ffpp-test', prepare='ffpp FFPP_ROOT --split test')]))
