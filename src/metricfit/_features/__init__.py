"""Turning typed batches into the matrices that learners take."""
