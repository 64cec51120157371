"""Paths, buckets, locked output folders, JSON metadata and tables."""
