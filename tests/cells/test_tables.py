"""Tables and arrays in a result."""

import datetime
import enum
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cellhost import CallError
from cellhost.records.policies import Limits
from cellhost.records.values import result_to_json

SALES = {"region": ["north", "south", "north"], "year": [2025, 2025, 2026], "sales": [10, 20, 5]}
ROWS = [["north", 2025, 10], ["south", 2025, 20], ["north", 2026, 5]]
sales = pd.DataFrame(SALES)


def sent(value, **limits):
    return json.loads(result_to_json({"result": value}, Limits(**limits)))["result"]


def table(columns, *rows, **more):
    return {"columns": columns, "rows": list(rows), **more}


@pytest.mark.parametrize(
    "make",
    [
        lambda: sales,
        lambda: sales.set_index("region"),
        lambda: sales.set_index(["region", "year"]),
        lambda: sales.set_index(["region", "year"])["sales"],
        lambda: sales.convert_dtypes(dtype_backend="pyarrow"),
        lambda: sales.astype({"region": "category", "sales": "Int64"}),
        lambda: sales.to_records(index=False),
        lambda: pl.DataFrame(SALES),
        lambda: pl.LazyFrame(SALES),
        lambda: pa.table(SALES),
        lambda: pa.table(sales),
        lambda: pa.record_batch(SALES),
        lambda: pa.table(SALES).to_reader(max_chunksize=2),
    ],
)
def test_every_library_gives_the_same_table(make):
    assert sent(make()) == table(list(SALES), *ROWS)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: sales.groupby("region")[["sales"]].sum(), table(["region", "sales"], ["north", 15], ["south", 20])),
        (lambda: sales["region"].value_counts(), table(["region", "count"], ["north", 2], ["south", 1])),
        (lambda: sales[["year", "sales"]].max(), table(["index", "value"], ["year", 2026], ["sales", 20])),
        (
            lambda: sales[["sales"]].describe().loc[["count", "max"]],
            table(["index", "sales"], ["count", 3], ["max", 20]),
        ),
        (lambda: sales[sales.sales > 10], table(["index", *SALES], [1, *ROWS[1]])),
        (lambda: sales.tail(1), table(["index", *SALES], [2, *ROWS[2]])),
        (lambda: pa.table(sales.tail(1)), table(["index", *SALES], [2, *ROWS[2]])),
        (lambda: pa.table(sales.rename_axis("n")).slice(0, 0), table(list(SALES))),
        (lambda: pa.table(sales.head(1).rename_axis("n")), table(["n", *SALES], [0, *ROWS[0]])),
        (lambda: sales.head(0), table(list(SALES))),
        (lambda: pd.DataFrame(), table([])),
        (
            lambda: sales.pivot(index="region", columns="year", values="sales"),
            table(["region", 2025, 2026], ["north", 10, 5], ["south", 20, None], column_levels=["year"]),
        ),
        (
            lambda: sales.groupby("region").agg({"sales": ["min", "max"]}),
            table(["region", ["sales", "min"], ["sales", "max"]], ["north", 5, 10], ["south", 20, 20]),
        ),
        (
            lambda: pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"], index=pd.Index(["x", "x"], name="a")),
            table(["a", "a", "a"], ["x", 1, 2], ["x", 3, 4]),
        ),
        (
            lambda: pd.Series([7], pd.MultiIndex.from_tuples([("a", "b", "c")], names=[1, 0, None])),
            table([1, 0, "level_2", "value"], ["a", "b", "c", 7]),
        ),
        (
            lambda: pd.Series([1], pd.date_range("2026-03-01 09:30", periods=1, tz="Europe/Paris", name="at")),
            table(["at", "value"], ["2026-03-01T09:30:00+01:00", 1]),
        ),
        (
            lambda: pd.Series([1], pd.period_range("2026-03", periods=1, freq="M")),
            table(["index", "value"], ["2026-03", 1]),
        ),
        (lambda: pd.cut(pd.Series([1], name="n"), [0, 5]), table(["n"], ["(0, 5]"])),
        (lambda: pd.DataFrame({"id": [2**63 - 1], "x": [0.5]}), table(["id", "x"], [2**63 - 1, 0.5])),
        (lambda: pd.Series([1, 2]), [1, 2]),
        (lambda: sales.columns, list(SALES)),
        (lambda: pl.Series("n", [1, None]), table(["n"], [1], [None])),
        (lambda: pl.Series([1, None]), [1, None]),
        (lambda: pl.DataFrame({"s": [{"a": [1]}]}), table(["s"], [{"a": [1]}])),
        (lambda: pa.table([[1], [2]], names=["a", "a"]), table(["a", "a"], [1, 2])),
        (lambda: [pa.array([1, None]), pa.chunked_array([["a"], ["b"]]), pa.scalar(3)], [[1, None], ["a", "b"], 3]),
    ],
)
def test_labels_are_kept(make, expected):
    assert sent(make()) == expected


def test_a_missing_value_is_null_and_infinity_is_not():
    frame = pd.DataFrame(
        {
            "float": [np.nan, np.inf],
            "int": pd.array([None, 1], "Int64"),
            "time": pd.to_datetime([None, "2026-01-02"]),
            "span": pd.to_timedelta([None, "1h"]),
            "text": [None, "a"],
        }
    )
    present = ["inf", 1, "2026-01-02T00:00:00", "0 days 01:00:00", "a"]

    assert sent(frame)["rows"] == [[None] * 5, present]
    assert [list(row.values()) for row in sent(frame.to_dict("records"))] == [[None] * 5, present]
    assert sent(pl.DataFrame({"x": [float("nan"), None]}))["rows"] == [[None], [None]]
    missing = [float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.ma.masked]
    assert sent(missing[:-1]) == [None] * 5
    assert sent(missing) == [None] * 6


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: np.arange(10_000).reshape(2, 5000), [list(range(5000)), list(range(5000, 10_000))]),
        (lambda: np.zeros((2, 0)), [[], []]),
        (lambda: np.array(3), 3),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (lambda: np.array([["2026-01-02", "NaT"]], "datetime64[ns]"), [["2026-01-02T00:00:00.000000000", None]]),
        (lambda: np.array([90], "timedelta64[s]"), ["90 seconds"]),
        (lambda: np.datetime64("2026-01-02T03:04:05.000000006"), "2026-01-02T03:04:05.000000006"),
        (lambda: sales.to_records(index=False)[0], dict(zip(SALES, ROWS[0], strict=True))),
        (lambda: [np.int8(1), np.bool_(True), np.str_("a"), np.longdouble(0.5)], [1, True, "a", "0.5"]),
    ],
)
def test_arrays_keep_their_shape_and_their_units(make, expected):
    assert sent(make()) == expected


def test_a_table_changes_nothing_beside_it():
    plain = {datetime.datetime(2026, 1, 2): 1, enum.Enum("Tone", {"warm": "w"}).warm: b"a", np.int64(3): (1.5,)}

    assert sent([plain, sales])[0] == sent(plain) == {"2026-01-02T00:00:00": 1, "w": "YQ==", "3": [1.5]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(1, (10**6, 10**6)),
        lambda: pd.DataFrame(index=pd.RangeIndex(1, 10**12)),
        lambda: pd.DataFrame({"text": ["x" * 1000] * 2000}),
        lambda: pl.LazyFrame({"a": range(1000)}).join(pl.LazyFrame({"b": range(1000)}), how="cross"),
        lambda: pa.table({"n": pa.nulls(10**8)}),
    ],
)
def test_a_huge_table_is_refused_and_never_cut(make):
    with pytest.raises(CallError, match=r"over the limit of 1 MB \(limits.result_mb\)"):
        sent(make(), result_mb=1)


def test_a_table_comes_from_a_confined_cell(home):
    body = f"def _cmd_sum(self):\n    return {{'by_region': pd.DataFrame({SALES}).groupby('region').sales.sum()}}"
    home.cell("report", body, "import pandas as pd")
    home.settings("sandbox: {load_timeout: 60}")

    assert home.host().call("report") == {"by_region": table(["region", "sales"], ["north", 15], ["south", 20])}
