"""Tables and arrays as `{"columns": [...], "rows": [[...], ...]}` or a list, without importing their libraries.

Rows are given as iterators, so that a table which is too large is never copied whole.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cellhost.records.figures import picture_in
from cellhost.records.foreign import class_names
from cellhost.records.sizes import Budget

_SLICE = 4096
_LEAST_BYTES = 2
"""What any value takes in a list: a digit and a comma."""

Converter = Callable[[Any, Budget], object]


def converter_for(kind: type) -> Converter | None:
    return next((_CONVERTERS[name] for name in class_names(kind) if name in _CONVERTERS), None)


def _table(names: Sequence[object], rows: Iterable[object], height: int, budget: Budget) -> dict[str, object]:
    budget.require(height * len(names) * _LEAST_BYTES, f"A table of {height:,} rows")
    return {"columns": names, "rows": iter(rows)}


def _list(items: Iterable[object], count: int, budget: Budget) -> Iterator[object]:
    budget.require(count * _LEAST_BYTES, f"An array of {count:,} values")
    return iter(items)


def _in_slices(array: Any, to_list: Callable[[Any], Iterable[object]], step: int = _SLICE) -> Iterator[object]:
    for start in range(0, len(array), step):
        yield from to_list(array[start : start + step])


def _pandas_frame(frame: Any, budget: Budget) -> object:
    """Row labels come first in each row, where a reader needn't count places to match them with their values."""
    labels = _row_labels(frame.index)
    names = [*(name for name, _ in labels), *frame.columns]
    columns = [*(values for _, values in labels), *(values for _, values in frame.items())]
    table = _table(names, zip(*columns, strict=True), len(frame), budget)
    levels = list(frame.columns.names)
    return {"column_levels": levels} | table if any(name is not None for name in levels) else table


def _row_labels(index: Any) -> list[tuple[object, Any]]:
    """Each level's name and values. The numbering that pandas gives by default says nothing."""
    if type(index).__name__ == "RangeIndex" and index.name is None and (index.start, index.step) == (0, 1):
        return []
    unnamed = ["index"] if index.nlevels == 1 else [f"level_{level}" for level in range(index.nlevels)]
    by_place = index.set_names([None] * index.nlevels)  # A level's name may be another level's number.
    return [
        (unnamed[level] if name is None else name, by_place.get_level_values(level))
        for level, name in enumerate(index.names)
    ]


def _pandas_series(series: Any, budget: Budget) -> object:
    labels = _row_labels(series.index)
    if series.name is None and not labels:
        return _list(series, len(series), budget)
    names = [*(name for name, _ in labels), "value" if series.name is None else series.name]
    return _table(names, zip(*(values for _, values in labels), series, strict=True), len(series), budget)


def _polars_frame(frame: Any, budget: Budget) -> object:
    return _table(frame.columns, frame.iter_rows(), frame.height, budget)


def _polars_query(query: Any, budget: Budget) -> object:
    if math.isfinite(budget.left):  # One row more than could ever fit is enough for the refusal.
        query = query.head(int(budget.left) // (_LEAST_BYTES * max(1, len(query.collect_schema()))) + 1)
    frame = query.collect()
    budget.require(frame.height * frame.width * _LEAST_BYTES)
    return _polars_frame(frame, budget)


def _polars_series(series: Any, budget: Budget) -> object:
    if series.name:
        return _polars_frame(series.to_frame(), budget)
    return _list(_in_slices(series, lambda part: part.to_list()), len(series), budget)


def _arrow_rows(table: Any) -> Iterator[Any]:
    # By column, since rows as dicts would lose one of two columns with the same name.
    return _in_slices(table, lambda part: zip(*(column.to_pylist() for column in part.columns), strict=True))


def _arrow_table(table: Any, budget: Budget) -> object:
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # Arrow keeps pandas's evenly spaced labels in the metadata, and in no column.
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) == table.num_rows and (index["name"] is not None or labels != range(len(labels))):
                names = ["index" if index["name"] is None else index["name"], *table.schema.names]
                rows = ((label, *row) for label, row in zip(labels, _arrow_rows(table), strict=True))
                return _table(names, rows, table.num_rows, budget)
    return _table(table.schema.names, _arrow_rows(table), table.num_rows, budget)


def _arrow_stream(reader: Any, budget: Budget) -> object:
    return _table(reader.schema.names, (row for batch in reader for row in _arrow_rows(batch)), 0, budget)


def _arrow_array(array: Any, budget: Budget) -> object:
    return _list(_in_slices(array, lambda part: part.to_pylist()), len(array), budget)


def _numpy_array(array: Any, budget: Budget) -> object:
    if array.ndim == 0:
        return array[()] if array.dtype.names else _numpy_list(array)
    if array.dtype.kind == "O" and array.size and picture_in(array.flat[0]) is not None:  # The axes of subplots.
        return list(array.flat)
    if (names := array.dtype.names) and array.ndim == 1:
        columns = (_in_slices(array[name], _numpy_list) for name in names)
        return _table(names, zip(*columns, strict=True), len(array), budget)
    step = _SLICE * len(array) // (array.size or 1)
    in_bulk = step and not array.dtype.names
    return _list(_in_slices(array, _numpy_list, step) if in_bulk else array, array.size, budget)


def _numpy_list(array: Any) -> Any:
    """`tolist` would give a time in nanoseconds as a bare number."""
    if array.dtype.kind not in "mM":
        return array.tolist()
    texts = array.reshape(-1).astype("U48").astype(object)
    texts[texts == "NaT"] = None
    return texts.reshape(array.shape).tolist()


_CONVERTERS: dict[str, Converter] = {
    "pandas.DataFrame": _pandas_frame,
    "pandas.Series": _pandas_series,
    "pandas.Styler": lambda styler, budget: styler.data,
    "pandas.Index": lambda index, budget: _list(index, len(index), budget),
    "polars.DataFrame": _polars_frame,
    "polars.LazyFrame": _polars_query,
    "polars.Series": _polars_series,
    "pyarrow.Table": _arrow_table,
    "pyarrow.RecordBatch": _arrow_table,
    "pyarrow.RecordBatchReader": _arrow_stream,
    "pyarrow.Array": _arrow_array,
    "pyarrow.ChunkedArray": _arrow_array,
    "pyarrow.Scalar": lambda scalar, budget: scalar.as_py(),
    "numpy.ndarray": _numpy_array,
    "numpy.matrix": lambda matrix, budget: matrix.A,
    "numpy.void": lambda row, budget: {name: row[name] for name in row.dtype.names or ()} or row.tolist(),
}
