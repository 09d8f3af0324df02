"""Encoders from timm and mmpretrain, their pretrained weights, and parameter-efficient fine-tuning."""
