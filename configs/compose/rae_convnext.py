# RAE on a hierarchical backbone. timm's pretrained config gives the mean and std. The neck fuses the last three stages.
_base_ = '../rae_vitb_ffpp.py'

model = dict(backbone=dict(model_name='convnext_tiny.fb_in22k_ft_in1k'))
