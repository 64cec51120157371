"""Objectives that teach words."""
