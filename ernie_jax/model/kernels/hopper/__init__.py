"""Our own kernels for H100 and H200 GPUs, in Pallas Mosaic GPU."""
