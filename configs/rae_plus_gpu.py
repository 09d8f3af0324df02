# The shipped detector's recipe for a GPU, with a larger input size and more samples. It has not been measured.
_base_ = 'rae_general.py'
model = dict(img_size=224)
train_dataloader = dict(batch_size=128, batch_sampler=dict(steps=300))
auto_scale_lr = dict(base_batch_size=128)
