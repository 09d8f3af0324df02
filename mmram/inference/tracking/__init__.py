"""Frame sampling, and face detection, scoring and tracking: from a frame source to `Observations`."""
