"""Plots and image grids for training and evaluation."""
