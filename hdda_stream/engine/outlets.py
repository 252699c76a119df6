"""A run's destinations, for decisions and for rejects."""

import logging
from contextlib import ExitStack

import pyarrow as pa

from hdda_stream.engine.connectors import Context
from hdda_stream.engine.delivery import Delivery, DurableDelivery, resolved, undelivered
from hdda_stream.engine.settings import Settings
from hdda_stream.engine.state.database import Database
from hdda_stream.engine.stopping import Stop
from hdda_stream.errors import InputError

log = logging.getLogger("hdda_stream")

DEFAULT_REJECTS = "rejects.jsonl"


class Outlets:
    """With a database, what is added waits there until it is committed and published."""

    def __init__(self, database: Database | None, context: Context, stop: Stop) -> None:
        self.is_open = False
        self._database, self._context, self._stop = database, context, stop
        self._deliveries: dict[str, Delivery] = {}
        self._cleanup = ExitStack()

    @property
    def wants_decisions(self) -> bool:
        return "out" in self._deliveries

    def open(self, settings: Settings) -> None:
        """Call it once a source has answered, so that a mistyped source empties no destination."""
        if self.is_open:
            return
        self.is_open = True
        wanted = {kind: url for kind in ("out", "rejects") if (url := getattr(settings, kind))}
        for kind, url in undelivered(self._database) if self._database else ():
            if url != resolved(wanted.get(kind, "")):
                log.info("Delivering what an earlier run left for %s.", url)
                self._delivery(kind, url).close()
        self._deliveries = {kind: self._delivery(kind, url) for kind, url in wanted.items()}

    def add_decisions(self, records: pa.RecordBatch) -> None:
        self._deliveries["out"].add(records)

    def add_rejects(self, records: pa.RecordBatch) -> None:
        if "rejects" not in self._deliveries:
            if not self._database:
                raise InputError("This source sets bad messages aside. Give --rejects or --state.")
            path = self._database.folder / DEFAULT_REJECTS
            log.warning("Bad input is set aside in %s.", path)
            self._deliveries["rejects"] = self._delivery("rejects", str(path))
        self._deliveries["rejects"].add(records)

    def poll(self) -> None:
        for delivery in self._deliveries.values():
            delivery.poll()

    def publish(self) -> None:
        for delivery in self._deliveries.values():
            delivery.publish()

    def close(self) -> None:
        for delivery in self._deliveries.values():
            delivery.close()

    def abort(self) -> None:
        """Leave nothing half-written. Does no harm after `close`."""
        self._cleanup.close()

    def _delivery(self, kind: str, url: str) -> Delivery:
        if not self._database:
            plain = Delivery(kind, url, self._context, self._stop)
            self._cleanup.callback(plain.abort)
            return plain
        durable = DurableDelivery(kind, url, self._context, self._stop, self._database)
        self._cleanup.callback(durable.abort)
        durable.resend()
        return durable
