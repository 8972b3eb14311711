"""What is known of a loss's shape: proved from a formula, or sampled from a function."""
