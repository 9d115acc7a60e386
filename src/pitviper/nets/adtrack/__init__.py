"""ADTrack (Ding et al., CVPR 2026): RGB-T tracking with early exit."""
