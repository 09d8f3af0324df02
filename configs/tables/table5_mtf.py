# Table 5, "+MTF": the full method, on that table's CDF, DFDC and DFDCp.
_base_ = '../rae_vitb_ffpp.py'

test_dataloader = dict(dataset=dict(stores=[_base_.test_dataloader.dataset.stores[i] for i in (0, 2, 3)]))
