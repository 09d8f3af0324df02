# Table 3: the fraction of real frames that score above 0.5. Test a checkpoint of rae_vitb_ffpp.
_base_ = '../rae_vitb_ffpp.py'

test_dataloader = dict(
    dataset=dict(
        stores=[
            dict(path='data/ffhq', prepare='ffhq FFHQ_ROOT'),
            dict(path='data/voxceleb2', prepare='voxceleb2 VOXCELEB2_ROOT'),
        ]
    )
)
