"""The algorithms that follow a target. `base` says what each must do."""
