"""`audit`: how many labels are wrong, and which."""
