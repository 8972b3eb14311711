"""What is saved: the scorers, the steps around them, and the file."""
