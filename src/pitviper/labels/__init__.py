"""Tracks in files: our own track files, and the label formats of other tools."""
