"""Intrinsic evaluation of post-trained models."""
