"""The families of models. Each proposes candidates, and has a scorer for what they fit."""
