"""What a model will do on new rows: its probabilities, its threshold, and its figures."""
