"""`history` against a loop over the rows, and the query that it prints against `history`."""

import csv
import os
import tempfile
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metricfit
from metricfit import DataWarning, InputError, history
from metricfit._history import compute
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles
from metricfit._io.table import open_table

START = datetime(2024, 3, 30)
ROLES = {"time": "at", "entity": ["card", "shop"], "amount": "amount", "target": "y"}
KINDS = {"card": pa.string(), "shop": pa.int64(), "amount": pa.float64(), "y": pa.int8()}
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "at": st.integers(-3, 9),
            "card": st.sampled_from(["a", "a", "b", None]),
            "shop": st.sampled_from([1, 2, None]),
            "amount": st.sampled_from([0.0, 0.1, 12.5, -12.5, 1e12, None]),
            "y": st.sampled_from([0, 1, None]),
        }
    ),
    min_size=1,
    max_size=30,
)


def table_of(events, step=None):
    """The events' times count steps of this length, or stay numbers."""
    times = [event["at"] / 2 if step is None else START + event["at"] * step for event in events]
    columns = {name: pa.array([event[name] for event in events], kind) for name, kind in KINDS.items()}
    return pa.table({"n": range(len(events)), "at": times, **columns})


def random_events(count, seed=0):
    rng = np.random.default_rng(seed)
    cells = {"at": range(40), "card": [*"abcde", None], "shop": [1, 2, 3, None], "y": [0, 0, 1, None]}
    return [
        {name: values[rng.integers(len(values))] for name, values in cells.items()}
        | {"amount": round(rng.lognormal(), 2)}
        for _ in range(count)
    ]


def mean(values):
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def by_loop(events, event, entity, windows, delay, step):
    """One event's columns for one entity."""
    if event[entity] is None:
        return [None] * (4 * len(windows) + 1)
    past = [
        (event["at"] - e["at"], e) for e in events if e[entity] == event[entity] and e["at"] < event["at"]
    ]
    counts, ratios, shares = [], [], []
    for window in windows:
        inside = [e for age, e in past if age <= window]
        usual = mean(abs(e["amount"]) for e in inside if e["amount"] is not None)
        counts.append(len(inside))
        ratios.append(event["amount"] / usual if usual and event["amount"] is not None else None)
        labels = [e["y"] for age, e in past if delay < age <= delay + window]
        shares += [labels.count(1), mean(labels)]
    return [*counts, min((age * step for age, _ in past), default=None), *ratios, *shares]


def added(table, own=6):
    return np.array([column.to_pylist() for column in table.columns[own:]], float).T


def by_query(query, events):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("events", events)
        return connection.sql(query).to_arrow_table().sort_by("n")


@pytest.mark.expects("long-delay")
@settings(max_examples=25)
@given(
    EVENTS,
    st.sets(st.integers(1, 6), min_size=1, max_size=2).map(sorted),
    st.integers(0, 3),
    st.sampled_from([None, timedelta(days=1), timedelta(milliseconds=100)]),
)
def test_it_equals_a_loop_over_the_rows(events, windows, delay, step):
    unit, table = step or 0.5, table_of(events, step)
    options = ROLES | {"window": [n * unit for n in windows], "label_delay": delay * unit}
    found = history(table, **options)
    seconds = step.total_seconds() if step else unit
    expected = [
        [value for entity in ROLES["entity"] for value in by_loop(events, e, entity, windows, delay, seconds)]
        for e in events
    ]
    assert found.select(table.column_names) == table
    np.testing.assert_allclose(added(found), np.array(expected, float), rtol=1e-6)
    np.testing.assert_array_equal(added(by_query(history(table, **options, sql=True), table)), added(found))


@pytest.mark.parametrize("step", [None, timedelta(hours=1)])
def test_the_future_and_recent_labels_move_nothing(step):
    unit, events, now = step or 0.5, random_events(400), 25
    changed = [
        e | (other | {"at": now + 1 + other["at"]} if e["at"] > now else {})
        for e, other in zip(events, random_events(400, 1))
    ]
    changed = [e | {"y": 1 - (e["y"] or 0)} if e["at"] >= now - 5 else e for e in changed]
    options = ROLES | {"window": [3 * unit, 20 * unit], "label_delay": 5 * unit}
    before, after = (added(history(table_of(each, step), **options)) for each in (events, changed))
    past = np.array([e["at"] <= now for e in events])
    np.testing.assert_array_equal(before[past], after[past])
    assert not np.array_equal(before[~past], after[~past], equal_nan=True)


@pytest.mark.parametrize(
    ("step", "since"),
    [(None, 12.5), (timedelta(days=1), date(2024, 4, 24)), (timedelta(days=1), "24 Apr 2024")],
)
def test_since_gives_the_new_rows_of_the_whole_result(step, since):
    events = random_events(200)
    table, options = table_of(events, step), ROLES | {"window": 9 * (step or 1), "label_delay": step or 1}
    new = history(table, **options, since=since)
    assert new == history(table, **options).filter(pa.array([e["at"] >= 25 for e in events]))
    query = history(table, **options, since=since, sql=True)
    np.testing.assert_array_equal(added(by_query(query, table)), added(new))


def both_ways(events, **options):
    """The result of `history`, once its query has given the same added columns."""
    found, own = history(events, **options), events.num_columns
    theirs = by_query(history(events, **options, sql=True), events)
    np.testing.assert_array_equal(added(theirs, own), added(found, own))
    return found


@pytest.mark.parametrize(
    ("start", "step"), [(0.1, 0.1), (np.datetime64("2024-01-01"), np.timedelta64(1, "D"))]
)
def test_since_leaves_blank_what_reaches_before_the_first_event(start, step):
    times = start + np.arange(12) * step
    events = pa.table({"n": range(12), "at": times, "card": ["a"] * 12, "amount": [2] * 12, "y": [1] * 12})
    options = ROLES | {"entity": "card", "window": [2 * step, 6 * step], "label_delay": 3 * step}
    with pytest.warns(DataWarning, match="before the first event"):
        short = added(both_ways(events, **options, since=times[4]), 5)
    assert np.isnan(short).sum(axis=0).tolist() == [0, 2, 0, 0, 2, 1, 1, 5, 5]
    whole = added(history(events, **options), 5)[4:]
    np.testing.assert_array_equal(short, np.where(np.isnan(short), np.nan, whole))


@pytest.mark.parametrize(
    ("start", "kind"), [(-50, pa.float64()), (17 * 10**9, pa.float64()), (0, pa.float32())]
)
def test_decimal_times_are_counted_exactly_at_the_edges(start, kind):
    tenths = np.arange(150)
    times = pa.array((start + tenths) / 10, kind)
    events = pa.table({"n": tenths, "at": times, "card": ["a"] * 150, "y": [1] * 150})
    found = both_ways(events, time="at", entity="card", target="y", window=[0.3, 1], label_delay=0.7)
    assert found["card_count_0.3"].to_pylist() == tenths.clip(0, 3).tolist()
    assert found["card_count_1"].to_pylist() == tenths.clip(0, 10).tolist()
    assert found["card_positives_0.3"].to_pylist() == (tenths - 7).clip(0, 3).tolist()


def test_entities_are_compared_exactly():
    cards = ["aB3", "Ab3", "7", "007", "1.10", "1.1", "1e3", "1000", "ß", "ss", " aB3 ", "7.0", "N/A", None]
    events = pa.table({"n": range(14), "at": range(14), "card": cards})
    found = both_ways(events, time="at", entity="card", window=13)
    assert found["card_count_13"].to_pylist() == [0] * 10 + [1, 1, None, None]


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["002", "3", "2.0"], "002"),
        (["Größe", "ok", "GRÖSSE"], "größe"),
        (["İHLAL", "ok", "İHLAL"], "İHLAL"),
        ([Decimal("1.000"), Decimal("0.000"), Decimal("1.000")], None),
        ([True, False, True], None),
    ],
)
def test_the_query_knows_each_spelling_of_the_positive_label(labels, positive):
    events = pa.table({"n": range(4), "at": range(4), "card": ["a"] * 4, "y": [*labels, None]})
    found = both_ways(
        events, time="at", entity="card", target="y", positive=positive, window=3, label_delay=0
    )
    assert found["card_positives_3"].to_pylist() == [0, 1, 1, 2]


@pytest.mark.parametrize(
    "spell", [float, "${:,.2f}".format, lambda x: f"{x:_.2f}".replace(".", ",").replace("_", ".")]
)
def test_amounts_are_read_as_fit_reads_them(spell):
    amounts = [1000, 2000, 999999, 3000, 4000, 999999, 5000, 6000]
    events = pa.table({"n": range(8), "at": range(8), "card": ["a"] * 8, "sum": list(map(spell, amounts))})
    found = both_ways(events, time="at", entity="card", amount="sum", window=2)
    assert found["card_amount_ratio_2"].to_pylist()[:4] == [None, 2, None, 1.5]


@pytest.mark.parametrize("cells", [{"sum": ["(5.00)", "7.00"]}, {"at": ["01/02/03", "13/02/03"]}])
def test_no_query_is_given_that_would_misread_a_cell(cells):
    events = {"at": ["2024-01-01", "2024-01-09"], "card": ["a", "a"], "sum": [1, 2]} | cells
    with pytest.raises(InputError, match="would misread"):
        history(events, time="at", entity="card", amount="sum", window="1d", sql=True)


def test_numbers_of_a_text_file_come_as_numbers_unless_that_loses_something(tmp_path, monkeypatch):
    monkeypatch.setattr("metricfit._history.run._CELLS_AT_ONCE", 2)
    first, last, copy = tmp_path / "1.csv", tmp_path / "2.csv", tmp_path / "out.parquet"
    header = "at,card,late,zip,tx,phone,stray,money,secret\n"
    first.write_text(f'{header}1,5,2,10115,{2**53 + 1},+44,1,"1,200.5",x\n2,5,NA,20095,7,+45,2,-3,x\n')
    last.write_text(f"{header}3,5,2.5,01067,8,+46,ask,,x\n")
    options = {"time": "at", "entity": "card", "window": 1, "ignore": "secret"}
    history([first, last], **options, output=copy)
    assert pq.read_table(copy) == history([first, last], **options)
    assert pq.read_table(copy).drop_columns(["card_count_1", "card_time_since_last"]).to_pydict() == {
        "at": [1, 2, 3],
        "card": ["5"] * 3,
        "late": [2, None, 2.5],
        "zip": ["10115", "20095", "01067"],
        "tx": [2**53 + 1, 7, 8],
        "phone": ["+44", "+45", "+46"],
        "stray": ["1", "2", "ask"],
        "money": [1200.5, -3, None],
    }


def test_an_ignored_entity_has_a_history_and_is_not_copied():
    events = pa.table({"n": [0, 1], "at": [1, 2], "email": ["a", "a"]})
    options = {"time": "at", "entity": "email", "window": 1, "ignore": "EMAIL,at"}
    for found in (history(events, **options), by_query(history(events, **options, sql=True), events)):
        assert found.to_pylist()[1] == {"n": 1, "email_count_1": 1, "email_time_since_last": 1}


def test_a_model_of_an_escaped_copy_knows_the_real_values(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.choice(["@home", "=out"], 400)
    result = np.where((shop == "@home") ^ (rng.random(400) < 0.1), "+ve", "-ve")
    events = {"at": range(400), "till": rng.integers(4, size=400), "shop": shop, "result": result}
    history(events, time="at", entity="till", window=9, output=tmp_path / "t.csv")
    assert "'@home" in (tmp_path / "t.csv").read_text()
    model = metricfit.fit(tmp_path / "t.csv", target="result", positive="+ve", model="linear")
    new = history(events, time="at", entity="till", window=9)
    assert model.predict(new).tolist() == np.where(shop == "@home", "+ve", "-ve").tolist()


def test_batches_and_threads_change_nothing(monkeypatch):
    table, options = table_of(random_events(300)), ROLES | {"label_delay": 1, "window": 4, "since": 10}
    whole = history(table, **options)
    monkeypatch.setattr(compute, "BLOCK_ROWS", 50)
    monkeypatch.setattr(compute, "_LEAST_MEMORY", 5_000)
    options |= {"memory": 1}
    assert history(iter(table.sort_by("at").to_batches(70)), **options, threads=2).sort_by("n") == whole


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: at,
        lambda at: at.date(),
        lambda at: at.isoformat(),
        lambda at: at.replace(tzinfo=timezone(timedelta(hours=at.day % 3))).isoformat(),
        lambda at: int(at.strftime("%Y%m%d")),
        lambda at: (at - datetime(1970, 1, 1)) // timedelta(milliseconds=1),
        lambda at: (at - datetime(1899, 12, 30)).days,
    ],
)
def test_the_query_gives_the_same_columns_whatever_the_names(spell):
    table = table_of(random_events(120), timedelta(days=1))
    names = ["n", "_time", 'a"; DROP TABLE events; --', "select", "amount\n$1", "it's"]
    labels = [{0: "ok", 1: "It's Bad", None: "unknown"}[y] for y in table["y"].to_pylist()]
    cards = [
        card.upper() if card and n % 2 else card or "NA" for n, card in enumerate(table["card"].to_pylist())
    ]
    times, amounts = (
        list(map(spell, table["at"].to_pylist())),
        [-999, np.nan, *table["amount"].to_pylist()[2:]],
    )
    table = pa.table([table["n"], times, cards, table["shop"], amounts, labels], names)
    options = {"time": names[1], "entity": names[2:4], "amount": names[4], "target": names[5]}
    options |= {"positive": "It's Bad", "missing": ["unknown", "-999"], "types": {"_time": "date"}}
    ours = history(table, **options, label_delay="2d")
    theirs = by_query(history(table, **options, label_delay="2d", sql=True), table)
    assert theirs.schema.names == ours.schema.names and theirs.schema.types[6:] == ours.schema.types[6:]
    np.testing.assert_array_equal(added(theirs), added(ours))


@pytest.mark.parametrize(
    ("times", "windows"),
    [
        (["2024-01-01 08:30", "2024-03-01 09:00"], ["1d", "7d", "30d"]),
        (["2024-01-01 08:30", "2024-01-20 09:00"], ["1h", "1d", "7d"]),
        (["2024-01-01", "2024-01-20"], ["1d", "7d"]),
        (["2024-01-01", "2024-01-02"], ["1d"]),
        (["2020-01-01", "2024-01-02"], ["30d", "90d", "365d"]),
        ([1, 743], ["10", "50", "200"]),
        ([1994, 1996], ["1"]),
        ([0.25, 1.5], ["0.02", "0.1", "0.5"]),
    ],
)
def test_windows_follow_the_span_and_the_steps(times, windows):
    names = history({"at": times, "card": ["a", "a"]}, time="at", entity="card").column_names
    assert names[2:-1] == [f"card_count_{window}" for window in windows]


def test_a_name_in_use_gets_a_number():
    table = {"at": [1, 2], "card": ["a", "a"], "Card_Count_7": ["mine", "too"]}
    with pytest.warns(DataWarning, match='added "card_count_7_2"'):
        found = history(table, time="at", entity=["card", "CARD"], window=[7, "7.0"])
    assert found.column_names[2:] == ["Card_Count_7", "card_count_7_2", "card_time_since_last"]
    assert found["Card_Count_7"].to_pylist() == ["mine", "too"]


def test_extreme_amounts_spoil_no_later_window():
    table = {
        "at": range(9),
        "card": ["a"] * 9,
        "amount": [1e-99, 1e99, 1.7e308, 1.7e308, np.inf, 2, 4, 6, -5],
    }
    found = history(table, time="at", entity="card", amount="amount", window=2)
    assert found["card_amount_ratio_2"].to_pylist()[-2:] == [2, -1]


def numbers_for_fit(path, **options):
    table = open_table(path, ReadOptions(**options))
    schema, _ = table.infer(Roles("y"))
    return dict(zip(schema.numbers, np.vstack([batch.numbers for batch in table.head(schema, 99)]).T))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("options", [{}, {"decimal": "comma"}])
def test_fit_reads_the_copy_as_it_reads_the_original(tmp_path, ending, options):
    rows = [
        [
            f"{day + 1}.01.2024",
            "007",
            f"-{day},5",
            f"1.{day % 9 + 100}",
            "-" if day % 3 else -day,
            "=1+1",
            day % 2,
        ]
        for day in range(28)
    ]
    source, copy = tmp_path / "in.csv", tmp_path / f"out.{ending}"
    source.write_text("at;card;amount;sum;gap;note;y\n" + "".join(";".join(map(str, r)) + "\n" for r in rows))
    roles = {"time": "at", "entity": "card", "amount": "amount"}
    result = history(source, **roles, **options, output=copy)
    before, after = numbers_for_fit(source, **options), numbers_for_fit(copy, **options)
    assert before["sum"][0] == 1100 and list(before) == ["amount", "sum", "gap"]
    for name in before:
        np.testing.assert_array_equal(after[name], before[name])
    for name, values in zip(result["columns"], added(history(source, **roles, **options), 7).T):
        np.testing.assert_allclose(after[name], values, rtol=1e-6)
    if ending == "csv":
        cells = list(csv.reader(copy.read_text().splitlines()))[2][:7]
        assert cells == ["2.01.2024", "007", "-1,5", "1.101", "-", "'=1+1", "1"]


@pytest.mark.expects("few-rows")
def test_new_events_may_come_in_a_file_without_labels(tmp_path):
    past, today = tmp_path / "past.parquet", tmp_path / "today.csv"
    table = table_of(random_events(300))
    pq.write_table(table, past)
    today.write_text("CARD,at,shop,amount,n\na,21,1,5,300\n")
    options = ROLES | {"window": 10, "label_delay": 2}
    new = history([past, today], **options, since=21)
    assert new["y"].to_pylist() == [None] and 0 < new["card_positive_share_10"][0].as_py() < 1
    model = metricfit.fit(history(past, **options), target="y", id="n", model="linear", solver="exact")
    assert np.isfinite(model.decision_function(new)).all()


def test_a_row_needs_a_time_even_without_a_label(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("at,card,y\n2024-01-01,a,1\n2024-01-02,a,0\n,a,\n")
    with pytest.raises(InputError, match='line 4, column "at"'):
        history(path, time="at", entity="card", target="y", label_delay="1d")


@pytest.mark.parametrize("folder", ["plain", *["what?"] * (os.name == "posix")])
def test_no_temporary_file_is_left(tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / folder))
    monkeypatch.chdir(tmp_path)
    history(table_of(random_events(50)), time="at", entity="card", memory=1)
    with pytest.raises(InputError, match="fewer than two different times"):
        history({"at": [1, 1], "card": ["a", "b"]}, time="at", entity="card")
    assert list(tmp_path.rglob("*")) == [tmp_path / folder]
