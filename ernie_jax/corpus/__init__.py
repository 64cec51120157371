"""Turning text into a tokenized, annotated, sharded corpus."""
