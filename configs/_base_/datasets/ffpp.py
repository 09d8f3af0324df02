# The paper's data: train on the real videos of FaceForensics++ (c23), and test on the five sets of Table 1.
_base_ = 'face_disturbance.py'

train_dataloader = dict(
    dataset=dict(stores=[dict(path='data/ffpp-train', prepare='ffpp FFPP_ROOT --split train --label real')])
)
test_dataloader = dict(
    dataset=dict(
        stores=[
            dict(path='data/celebdf', prepare='celebdf CELEBDF_ROOT'),
            dict(path='data/dfd', prepare='dfd FFPP_ROOT'),
            dict(path='data/dfdc', prepare='dfdc DFDC_TEST_ROOT --subset dfdc_all_vids.txt'),
            dict(path='data/dfdcp', prepare='dfdcp DFDCP_ROOT'),
            dict(path='data/wdf', prepare='wdf WDF_ROOT'),
        ]
    )
)
