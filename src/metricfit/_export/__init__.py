"""A model as a file that scores raw rows without Python: ONNX or SQL."""
