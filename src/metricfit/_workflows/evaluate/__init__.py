"""`evaluate`: measuring a model, or a column of scores, on labelled rows."""
