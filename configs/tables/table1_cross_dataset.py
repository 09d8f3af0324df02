# Table 1: video AUC on CDF, DFD, DFDC, DFDCp and WDF. With --data, on whichever of them you have.
_base_ = '../rae_vitb_ffpp.py'
