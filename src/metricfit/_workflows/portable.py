"""`--portable`: hiding from every family the cells that no export carries."""

from metricfit._errors import InputError, listed
from metricfit._findings import Finding
from metricfit._summaries.table import TableSummary


def keep_portable(summary: TableSummary) -> list[Finding]:
    encoding, schema = summary.encoding, summary.schema
    if schema.sparse and any(
        own.rows.sparse is not None and own.rows.sparse.nnz for own in summary.sample.chunks
    ):
        raise InputError(
            "--portable needs named columns, and these sparse ones are too many or too empty for that. "
            "Give a table with the columns that matter."
        )
    if set(schema.features) <= set(schema.texts) - set(encoding.counted):
        raise InputError(
            "--portable leaves out text, and the table has nothing else to learn from: "
            f"{listed(schema.texts)}."
        )
    summary.mute(encoding.muting((*schema.texts, *schema.undecided)))
    worded = [name for name, known in zip(schema.categories, encoding.vocabularies) if any(known)]
    left_out = [*schema.texts, *(name for name in schema.undecided if name in worded)]
    counted = [name for name in left_out if name in encoding.counted]
    lost = [name for name in left_out if name not in counted]
    told = [
        f"The words of {listed(lost)} were not used. Rows must still have them, unless you add --ignore."
    ] * bool(lost)
    told += [f"Only statistics of each value, and no hashes, were used of {listed(counted)}."] * bool(counted)
    return [Finding.info("portable", " ".join(["For --portable:", *told]), left_out)] if told else []
