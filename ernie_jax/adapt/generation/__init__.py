"""The encoder as a writer: a source, then a target that sees only what came before."""
