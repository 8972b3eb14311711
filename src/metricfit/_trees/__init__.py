"""Growing trees, with our own boosters or with LightGBM, and scoring them."""
