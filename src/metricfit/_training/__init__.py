"""The pass over the data, the candidates, the choice among them, and the saved model."""
