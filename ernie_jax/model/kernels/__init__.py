"""Attention, normalization and activations, and the choice among their kernels."""
