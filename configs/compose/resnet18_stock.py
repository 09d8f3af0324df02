# A stock mmpretrain classifier on our data, SAM and metric. mmpretrain's own train.py and test.py run this file.
_base_ = [
    'mmpretrain::_base_/models/resnet18.py',
    'mmpretrain::_base_/default_runtime.py',
    '../_base_/datasets/ffpp.py',
    '../_base_/schedules/sam_100e.py',
]
custom_imports = dict(imports=['mmram.registry'])
randomness = dict(seed=0)

weights = 'https://download.openmmlab.com/mmclassification/v0/resnet/resnet18_8xb32_in1k_20210831-fbbb1da6.pth'
model = dict(
    backbone=dict(init_cfg=dict(type='Pretrained', checkpoint=weights, prefix='backbone')),
    head=dict(num_classes=2, topk=(1,)),
)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

# stock=True gives what mmpretrain's classifiers expect: BGR images, and a data sample for each.
train_dataloader = dict(collate_fn=dict(stock=True))
test_dataloader = dict(collate_fn=dict(stock=True))
custom_hooks = [dict(type='mmram.ModelCardHook')]  # lets `mmram test` detect training clips in a test set
