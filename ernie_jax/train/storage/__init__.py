"""A run's folder: its description, checkpoints and metrics."""
