"""The stated limits on input, and the fixed sizes that decide what the readers see."""

LINE_BYTES = 32 * 2**20  # One record, quoted line breaks included.
COLUMNS = 50_000  # Named columns. LIBSVM files and SciPy matrices are bound by INDEX instead.
INDEX = 2**31 - 2  # The largest LIBSVM index.
LABELS = 1_000  # Distinct values of the target.
WORKBOOK_BYTES = 2 * 2**30  # A workbook, unpacked. It is read whole.

# Column kinds are decided from this prefix, whatever the memory and the threads.
PREFIX_ROWS = 10_000
PREFIX_CELLS = 2_000_000
BLOCK_BYTES = 4 * 2**20
