"""What is kept from a pass over the rows. Each summary is bounded, and merges with another."""
