"""The output heads. Each owns its loss; `base.py` has the interface."""
