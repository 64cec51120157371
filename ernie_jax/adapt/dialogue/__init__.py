"""Long-term control: a speaker who works given words into a conversation (FOP)."""
