"""Methods for few examples, which put a pre-trained head to work in place of a new one."""
