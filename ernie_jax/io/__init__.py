"""Paths, buckets, locked output folders, stored descriptions and tables."""
