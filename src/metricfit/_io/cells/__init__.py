"""From a column of cells to numbers, dates, words or labels."""
