"""Matching, denoising and the training criterion."""
