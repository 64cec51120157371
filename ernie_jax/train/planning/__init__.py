"""Estimating the time, memory and network traffic of a run before it starts."""
