"""`hdda-stream load`."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from hdda_stream.cli.options import INPUT, gather
from hdda_stream.errors import InputError

if TYPE_CHECKING:
    from hdda_stream.engine.connectors import Context
    from hdda_stream.engine.events import Events

log = logging.getLogger("hdda_stream")

EXAMPLES = """\b
Examples:
  hdda-stream load events.csv kafka://localhost:9092/events --entity account --label fraud
  hdda-stream load 'days/*.parquet' 'kafka://localhost:9092/events?create=3'
"""

PLACES = click.Argument(
    ["places"],
    nargs=-1,
    required=True,
    metavar="SOURCE... TOPIC",
    help="Sources as for run, and then kafka://host:port/topic. A missing topic is made, with one "
    "partition unless the URL ends in ?create=N.",
)


@click.command(params=[PLACES, *INPUT], epilog=EXAMPLES)
def load(places: Sequence[str], **options: Any) -> None:
    """Append the events of files to a topic, for `run` to read with no input options."""
    *sources, topic = places
    if not sources or "://" not in topic:
        raise InputError("Give the sources and then the topic: load FILE kafka://HOST:PORT/TOPIC")
    sources, given = gather(sources, options)

    from hdda_stream.engine.connectors import Context, factory, scheme_of
    from hdda_stream.engine.reading import Reading
    from hdda_stream.engine.settings import Settings

    # The config file may be the one that `run` uses, with options that do not concern reading.
    reading = Settings.of(
        {k: v for k, v in given.items() if k in Reading.__struct_fields__}
    ).reading
    context = Context(reading=reading, configs=given.get("connectors", {}), until_end=True)
    load_events = factory("loaders", scheme_of(topic))
    count = load_events(topic, context.for_url(topic), _events(sources, context))
    log.info("Loaded %s events into %s.", f"{count:,}", topic)


def _events(sources: list[str], context: "Context") -> Iterator["Events"]:
    from hdda_stream.engine.feed import Feed

    count, anonymous = 0, False
    try:
        with Feed(sources, context, {}) as feed:
            for batch, _, _ in filter(None, feed):
                for reject in batch.rejects:
                    raise InputError(f"{reject.source}, offset {reject.offset}: {reject.reason}")
                yield batch.events
                count += len(batch.events)
                anonymous |= batch.events.entities is None and len(batch.events) > 0
    except InputError as error:
        if count:
            raise InputError(
                f"{error}\nThe topic already has the first {count:,} events."
            ) from None
        raise
    if anonymous:
        log.info("These events have no entity, so give `run` the option --no-entity.")
