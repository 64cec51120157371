"""Objectives that teach how texts relate in meaning."""
