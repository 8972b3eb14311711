"""Growing trees with LightGBM, and scoring them without it."""
