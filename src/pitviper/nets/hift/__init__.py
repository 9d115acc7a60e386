"""HiFT (Cao et al., ICCV 2021): a hierarchical feature transformer for aerial tracking."""
