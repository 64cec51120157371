"""Adapting a pre-trained encoder to downstream tasks: fine-tuning, prediction and embeddings."""
