"""Pure functions from `Observations` and a calibration to a verdict. They use no file, pixel or model."""
