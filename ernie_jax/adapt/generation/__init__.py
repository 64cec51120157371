"""Text generation with the encoder, as a prefix LM: a source, then a causally masked target."""
