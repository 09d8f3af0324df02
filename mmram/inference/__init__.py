"""The inferencer and calibration runs: from an input through tracking and postprocessing to a typed result."""
