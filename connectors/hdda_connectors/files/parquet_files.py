"""Reading a Parquet file batch by batch, from where its mark left off."""

import contextlib
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hdda_connectors.files.paths import File
from hdda_connectors.files.pieces import Mark, Piece, RewrittenError, fingerprint, sift
from hdda_connectors.formats.layout import Layout
from hdda_connectors.formats.tables import TableFormat, batch_rows, original_row
from hdda_stream.engine.connectors import Context
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import take, text_array
from hdda_stream.features.faults import Faults
from hdda_stream.helper import ahead

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_pieces(
    file: File, where: str | IO[bytes], layout: Layout, context: Context, mark: Mark
) -> Iterator[Piece]:
    """A mark holds the rows read and their fingerprint, which survives a rewrite with more rows."""
    saved, done, digest = mark.get("rows", 0), 0, 0
    with _explaining(file.name), _open(where) as parquet, contextlib.ExitStack() as stack:
        total, schema = parquet.metadata.num_rows, parquet.schema_arrow
        if total < saved:
            raise RewrittenError(file.name, "it has fewer rows")
        constants = {k: _typed(k, v, layout) for k, v in file.partition if k not in schema.names}
        fields = [pa.field(name, value.type) for name, value in constants.items()]
        table = TableFormat(pa.schema([*schema, *fields]), layout)
        names = [name for name in table.needed if name not in constants]
        size = batch_rows(total, _values(parquet.metadata), parquet.metadata.num_columns)
        batches = parquet.iter_batches(size, columns=names, use_threads=False)
        for batch in stack.enter_context(contextlib.closing(ahead(batches, 1, "parquet"))):
            for name, value in constants.items():
                batch = batch.append_column(name, take(value, np.zeros(len(batch), np.int64)))
            cut = saved - done
            for part in [batch[:cut], batch[cut:]] if 0 < cut < len(batch) else [batch]:
                faults = Faults()
                events = table.events(part, faults)
                if context.durable:
                    digest = fingerprint(events, done, digest)
                numbers, done = np.arange(done, done + len(part)) + 1, done + len(part)
                if done == saved and digest != mark["fingerprint"]:
                    raise RewrittenError(file.name)
                if done > saved:
                    sifted = sift(
                        events, faults, context, file.name, "row", numbers, original_row(part)
                    )
                    yield Piece(*sifted, {"rows": done, "fingerprint": digest}, done / total)


def _open(where: Any) -> pq.ParquetFile:
    """The file, with a map's keys as a dictionary if it is stored as one."""
    metadata = pq.read_metadata(where)
    group = metadata.row_group(0) if metadata.num_row_groups else None
    # A writer gives up on a large dictionary, and each key then takes over four bytes.
    keys = [
        chunk.path_in_schema
        for chunk in (map(group.column, range(group.num_columns)) if group else ())
        if chunk.path_in_schema.endswith(".key_value.key")
        and chunk.total_uncompressed_size < 4 * chunk.num_values
    ]
    return pq.ParquetFile(
        where, metadata=metadata, read_dictionary=keys, buffer_size=2**20, pre_buffer=False
    )


def _values(metadata: pq.FileMetaData) -> int:
    """About how many values the file holds, with 16 bytes of text counted as one."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return sum(max(chunk.num_values, chunk.total_uncompressed_size // 16) for chunk in chunks)


def _typed(name: str, value: str, layout: Layout) -> pa.Array:
    """A partition folder's value as an array of one. In a feature, 09 is a number, as 10 is."""
    if value == _NULL_PARTITION:
        return pa.nulls(1, pa.large_string())
    as_typed = layout.roles.of(name) or layout.worded(text_array([name]))[0]
    is_integer = not as_typed and re.fullmatch(r"-?[0-9]{1,18}", value)
    return text_array([value]).cast(pa.int64() if is_integer else pa.large_string())


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None
