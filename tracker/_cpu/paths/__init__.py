"""Chosen points through a clip."""
