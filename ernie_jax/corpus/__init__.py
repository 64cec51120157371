"""Text to a tokenized, annotated, sharded corpus."""
