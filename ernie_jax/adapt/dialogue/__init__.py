"""Long-term dialogue control (FOP): steering a conversation so that given words get said."""
