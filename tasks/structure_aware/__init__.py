"""Objectives that teach how sentences are arranged."""
