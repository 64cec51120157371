"""The encoder, its kernels, its heads and their losses."""
