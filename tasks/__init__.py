"""The pre-training objectives, in the paper's three families, and their seqio registry."""
