"""The guide: SAM 2.1 checks and corrects the fast model. `guide` decides; `segmenter` runs the `graphs`."""
