"""A result for people to read: sentences and tables for the terminal, and a page of HTML with charts."""
