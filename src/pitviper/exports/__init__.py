"""Tracks in the formats of other tools."""
