"""The batch schema, the interfaces of objectives and example sources, and packing."""
