"""Estimating where a thermal picture lies in the visible one, from the edges that both show."""
