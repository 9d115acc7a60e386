"""pitviper for other toolkits to drive. Each needs that toolkit installed."""
