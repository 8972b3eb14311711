"""The kinds of model that can be trained, one to a module."""
