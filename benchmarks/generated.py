"""Made-up streams with a learnable label, written in each format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

FEATURES = 3_000_000
_CHUNK_ENTRIES = 2_000_000


def sparse_chunks(rows: int, width: int, features: int = FEATURES) -> Iterator[pl.DataFrame]:
    """Rows of `width` entries each. Columns follow Zipf's law, and one value in ten is not 1."""
    rng = np.random.default_rng(0)
    truth, size = rng.normal(size=features + width), max(_CHUNK_ENTRIES // width, 1)
    for start in range(0, rows, size):
        shape = min(size, rows - start), width
        ranks = ((features // width) ** rng.random(shape)).astype(np.int64) - 1
        columns = np.sort(ranks * width + np.arange(width), axis=1)
        values = np.where(rng.random(shape) < 0.1, rng.random(shape).round(6), 1.0)
        margins = (truth[columns] * values).sum(axis=1) * 3 / width**0.5
        label = margins + rng.logistic(size=shape[0]) > 0
        yield pl.DataFrame({"label": label, "column": columns, "value": values}).with_columns(
            pl.col("column", "value").arr.to_list(), row=pl.int_range(start, start + shape[0])
        )


def _joined(chunk: pl.DataFrame, entry: pl.Expr, separator: str) -> pl.Series:
    entries = chunk.select("column", "value").explode("column", "value").select(entry).to_series()
    return entries.reshape((len(chunk), -1)).arr.join(separator)


_VALUE = pl.when(pl.col("value") == 1).then(pl.lit("1")).otherwise(pl.col("value").cast(pl.String))
_NAME = pl.format("g{}.f{}", pl.col("column") % 5, "column")


def _append(path: Path, lines: pl.Series) -> None:
    with path.open("ab") as file:
        lines.to_frame().write_csv(file, include_header=False, quote_style="never")


def write_svmlight(path: Path, rows: int, width: int) -> tuple[Path, Path]:
    """The same rows as svmlight and as Vowpal Wabbit's text, where a value of 1 is left out."""
    vw = path.with_suffix(".vw")
    for chunk in sparse_chunks(rows, width):
        labels = chunk["label"].replace_strict({True: "1 ", False: "-1 "})
        entry = pl.format("{}:{}", "column", _VALUE)
        _append(path, labels + _joined(chunk, entry, " "))
        _append(vw, labels + "| " + _joined(chunk, entry.str.strip_suffix(":1"), " "))
    return path, vw


def write_parquet(path: Path, rows: int, width: int, keys_as: str = "string") -> Path:
    """The rows of `write_svmlight`, with a map of features."""
    kind = pa.map_(keys_as, pa.float64())
    with pq.ParquetWriter(path, pa.schema({"label": pa.bool_(), "features": kind})) as writer:
        for chunk in sparse_chunks(rows, width):
            flat = chunk.explode("column", "value").to_arrow().combine_chunks()
            offsets = np.arange(len(chunk) + 1, dtype=np.int32) * width
            keys, values = flat["column"].chunk(0).cast(keys_as), flat["value"].chunk(0)
            features = pa.MapArray.from_arrays(offsets, keys, values, kind)
            writer.write(pa.table({"label": chunk["label"].to_arrow(), "features": features}))
    return path


def write_json_lines(path: Path, rows: int, width: int) -> Path:
    """Named features in five groups, for entities that each come about four times."""
    for chunk in sparse_chunks(rows, width, features=100_000):
        features = _joined(chunk, pl.format('"{}":{}', _NAME, _VALUE), ",")
        entity = (chunk["row"] % max(rows // 4, 1)).cast(pl.String)
        head = '{"entity":"e' + entity + '","label":' + chunk["label"].cast(pl.String)
        _append(path, head + ',"features":{' + features + "}}")
    return path


def write_dense_csv(path: Path, rows: int, width: int) -> Path:
    """Numbers on very different scales."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    label = X @ rng.normal(size=width) + rng.logistic(size=rows) > 0
    table = pl.DataFrame((X * 10 ** rng.uniform(-1, 4, width)).round(3))
    entity = pl.format("e{}", pl.int_range(rows) % max(rows // 4, 1))
    table.with_columns(entity=entity, label=pl.Series(label).cast(pl.Int8)).write_csv(path)
    return path


def write_late_labels(path: Path, rows: int, width: int) -> Path:
    """The rows of `write_dense_csv`. One in five gets its label alone, up to 10,000 rows later."""
    table = pl.read_csv(write_dense_csv(path, rows, width)).with_row_index("turn")
    delays = np.random.default_rng(0).integers(10_000, size=-(-rows // 5), dtype=np.uint32)
    labels = table.gather_every(5).select("entity", "label", turn=pl.col("turn") + delays)
    events = pl.concat([table.drop("label"), labels], how="diagonal")
    events.sort("turn", maintain_order=True).drop("turn").write_csv(path)
    return path
