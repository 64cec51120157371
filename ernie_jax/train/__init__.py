"""Training: the curriculum, the sharded step, the driver and checkpoints. Start at `driver.py`."""
