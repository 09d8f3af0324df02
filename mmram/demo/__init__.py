"""The data and the steps of `mmram demo`."""
