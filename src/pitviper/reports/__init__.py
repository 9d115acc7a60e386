"""An evaluation as tables, plots and one HTML page."""
