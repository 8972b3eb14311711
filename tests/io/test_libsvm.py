import io

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from metricfit import InputError
from metricfit._io.blocks import blocks
from metricfit._io.detect import TextFile
from tests.io.tables import fit, noted, read


def test_it_agrees_with_scikit_learn(tmp_path):
    rng = np.random.default_rng(0)
    X = sp.random(400, 90, 0.1, "csr", random_state=0)
    X.data = rng.normal(size=X.nnz) * 10.0 ** rng.integers(-20, 20, X.nnz)
    dump_svmlight_file(X, rng.choice([-1, 1], 400), path := str(tmp_path / "rows.txt"), comment="made up")
    expected, labels = load_svmlight_file(path, zero_based=True, dtype=np.float32)
    table = read(path, target=None, block_bytes=700)
    np.testing.assert_array_equal(table.sparse.toarray(), expected.toarray())
    assert table.y.tolist() == (labels > 0).tolist()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_index_zero_any_order_comments_qid_and_empty_rows(save, end):
    lines = [
        "# start",
        "+1 qid:7 3:0.5 0:2 # 9:9",
        "",
        "-1",
        "1\tqid:7\t1:nan 2:-1e1 ",
        "0:4",
        "-1 qid:8 5:1",
    ]
    table = read(save(end.join(lines), "rows.svm"), group="qid", block_bytes=1)
    assert table.sparse.toarray().tolist() == [
        [2, 0, 0, 0.5, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0, -10, 0, 0, 0],
        [4, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1],
    ]
    assert table.y.tolist() == [1, 0, 1, -1, 0] and table.group[0] == table.group[2] != table.group[4]
    assert noted(table, "1 missing or infinite value")


@pytest.mark.expects("few-rows", "leak")
def test_a_file_with_other_indices_keeps_the_models_columns(save):
    model = fit(save("1 0:1 7:1\n-1 3:1\n1 7:2\n-1 0:1 3:2\n" * 30), target=None)
    together = model.decision_function(save("1 7:1\n-1 3:1\n1 900:1 7:1\n"))
    assert model.decision_function(save("-1 3:1\n"))[0] == pytest.approx(together[1])
    assert together[0] == pytest.approx(together[2]) and together[0] > together[1]


@pytest.mark.parametrize(
    "line, message",
    [
        ("1 4294967297:1", "index 4294967297 is past the limit"),
        ("1 2:1 2:3", "index 2 is given twice"),
        ("1 2:abc", '"abc" is not a number'),
        ("1 -2:1", "index:value"),
        ("1 2:1 3", "index:value"),
        ("1 2:", '"" is not a number'),
    ],
)
def test_a_bad_line_is_refused_or_skipped(save, line, message):
    path = save(f"1 1:1\n\n-1 2:1\n{line}\n1 3:1\n")
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        fit(path)
    assert read(path, skip_bad_rows=True).batches[0].bad.tolist() == [False, False, True, False]


def test_carriage_returns_after_a_first_line_feed_end_no_line():
    data = b"1 1:2\n0 1:3\r\r\r\r 2:4"
    for size in (8, 100):
        assert {block.newline for block in blocks(TextFile(io.BytesIO(data), "", None), size)} == {ord("\n")}
