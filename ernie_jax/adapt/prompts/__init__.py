"""Few-shot methods, which reuse a pre-trained head instead of training a new one."""
