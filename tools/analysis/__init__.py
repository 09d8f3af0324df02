"""Analyses of a trained detector, for `tools/robustness.py` and `tools/plot_tsne.py`."""
