"""What learners of a stream share: fixed blocks, and a sample of each class."""
