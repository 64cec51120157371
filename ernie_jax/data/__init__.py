"""The batch, the protocols of objectives and their sources, and packing."""
