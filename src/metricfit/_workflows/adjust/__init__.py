"""`adjust`: another threshold or calibration for a trained model, with the figures that go with it."""
