"""Scaling, whitening, moments and products of matrices."""
