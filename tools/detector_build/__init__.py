"""The steps of `tools/build_detector.py`: training, probe fitting, packing and calibration."""
