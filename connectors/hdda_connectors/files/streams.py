"""A file's bytes, uncompressed and in UTF-8."""

import codecs
import contextlib
import os
import select
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from hdda_connectors.files.paths import File
from hdda_stream.errors import InputError
from hdda_stream.features.texts import Bytes
from hdda_stream.memory import pooled

_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_UNREAD = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\xfd7zXZ": "compressed with xz. Use gzip, bzip2 or zstd, or pipe it in through xzcat",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"Obj\x01": "an Avro file. Save it as Parquet",
}
# Seconds to wait for a slow pipe. The first rows get longer, as they settle the columns' types.
_HEAD_WAIT, _BLOCK_WAIT = 1.0, 0.1


class ByteStream:
    """Reads forward only, so that a pipe is as good as a file."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._name, self._peeked, self.exhausted = file.name, b"", False
        with self._explaining():
            # Python aborts at exit if a thread is still waiting on `sys.stdin` itself.
            self._file = open(file.path or 0, "rb", closefd=bool(file.path))  # noqa: SIM115
            self._size = os.fstat(self._file.fileno()).st_size if file.key else 0
            first = self._file.peek()
        for magic, what in _UNREAD.items():
            if first.startswith(magic):
                self.close()
                raise InputError(f"{file.name} is {what}.")
        self.is_parquet = first.startswith(b"PAR1\x15")
        codec = next((name for magic, name in _CODECS.items() if first.startswith(magic)), None)
        self._trickles = False
        self._stream: Any = self._file.raw
        if codec or encoding:
            self._stream = pa.input_stream(self._file, compression=codec)
            if encoding:
                self._stream = pa.transcoding_input_stream(self._stream, _known(encoding), "utf-8")
        elif not self.is_parquet:
            self._peeked = self._file.read(len(first))
            self._trickles = not file.key and os.name == "posix"
        else:
            self._stream = self._file

    @property
    def ended(self) -> bool:
        """Whether all is read. The stream is `exhausted` earlier, once `peek` has seen the end."""
        return self.exhausted and not self._peeked

    def peek(self, size: int, more: bool = False) -> bytes:
        """What `read` would give. With `more`, a slow pipe must first give something new."""
        if len(self._peeked) < size:
            held, self._peeked = np.frombuffer(self._peeked, np.uint8), b""
            self._peeked = self._fill(held, size, len(held) if more else 0, _HEAD_WAIT).tobytes()
        return self._peeked[:size]

    def read(self, size: int, after: Bytes) -> Bytes:
        """`after` and then `size` more bytes: fewer at the end, or if a pipe is slow. Read-only."""
        peeked, self._peeked = self._peeked[:size], self._peeked[size:]
        held = np.concatenate([after, np.frombuffer(peeked, np.uint8)])
        return self._fill(held, len(after) + size, len(after), _BLOCK_WAIT)

    def seekable_copy(self) -> IO[bytes]:
        """The raw bytes in a temporary file, for a format that is read from its end."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(self._file, copy)
        return copy

    def progress(self) -> float:
        return min(1.0, self._file.raw.tell() / self._size) if self._size else 0.0

    def close(self) -> None:
        self._file.close()

    def _fill(self, held: Bytes, size: int, old: int, wait: float) -> Bytes:
        """`held`, extended to `size`. A pipe that has given more than `old` gets `wait` seconds."""
        data, filled = pooled(size, np.uint8), len(held)
        data[:filled], deadline = held, time.monotonic() + wait
        with self._explaining():
            while filled < size and not self.exhausted:
                if self._trickles and filled > old:
                    left = max(0.0, deadline - time.monotonic())
                    if not select.select([self._stream], [], [], left)[0]:
                        break
                count = self._stream.readinto(data[filled:])
                filled, self.exhausted = filled + count, not count
        data.flags.writeable = False
        return data[:filled]

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(f"{self._name} is not in the given --encoding: {error}") from None
        except OSError as error:
            raise InputError(f"{self._name} cannot be read: {error.strerror or error}.") from None


def _known(encoding: str) -> str:
    try:
        b"".decode(codecs.lookup(encoding).name)
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    return encoding
