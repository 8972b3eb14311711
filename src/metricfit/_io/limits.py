"""The stated limits on input, and the fixed sizes that decide what the readers see."""

from metricfit._errors import InputError

LINE_BYTES = 32 * 2**20  # One record, quoted line breaks included.
COLUMNS = 50_000  # Named columns. LIBSVM files and SciPy matrices are bound by INDEX instead.
INDEX = 2**31 - 2  # The largest LIBSVM index.
LABELS = 1_000  # Distinct values of the target.
WORKBOOK_BYTES = 2 * 2**30  # A workbook, unpacked. It is read whole.
EMPTY_SHEET_CELLS = 5_000_000  # Up to its farthest cell, in a sheet with more such cells than bytes.

# Column kinds are decided from this prefix, whatever the memory and the threads.
PREFIX_ROWS = 10_000
PREFIX_CELLS = 2_000_000
BLOCK_BYTES = 4 * 2**20
COMPILED_BYTES = 32 * 2**20  # From this size on, a compiled parser repays its loading.
PREFIX_BLOCK_BYTES = 2**20
PREFIX_BYTES = 64 * 2**20
POOLED_PARTS = 128  # Of the files after the prefix, so many add their first rows to it.
LOOK_AHEAD_BLOCKS = 256  # How far a file is searched for a cell that settles a decimal sign or a day order.
BLANK_BLOCKS = 16  # How far it is searched for the first cells of a column that starts blank.
FEW_CELLS = 128  # Python splits so few sooner than Arrow starts.
SMALL_BYTES = 2**17  # Files up to this size are converted several at a time.


def prefix_block(file_bytes: int | None) -> int:
    """The size of the blocks in which a file's first rows are read."""
    small = file_bytes is not None and file_bytes < SMALL_BYTES
    return min(SMALL_BYTES, PREFIX_BLOCK_BYTES) if small else PREFIX_BLOCK_BYTES


def prefix_rows(columns: int) -> int:
    """How many rows decide the kinds of a table this wide."""
    return max(200, min(PREFIX_ROWS, PREFIX_CELLS // max(columns, 1)))


def check_columns(count: int, name: str) -> None:
    if count > COLUMNS:
        raise InputError(
            f"{name}: {count:,} columns is past the limit of {COLUMNS:,}. "
            "Save wider data in the LIBSVM format, or pass a SciPy sparse matrix."
        )
