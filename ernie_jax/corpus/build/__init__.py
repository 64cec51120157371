"""Building a corpus from the user's files. Start at `pipeline.py`."""
