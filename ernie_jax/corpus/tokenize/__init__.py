"""Training or loading a vocabulary, and tokenizing with it."""
