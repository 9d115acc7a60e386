"""`Session` and `Tracker`, and the checks on what callers give them."""
