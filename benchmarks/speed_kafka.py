"""Kafka to Kafka with state on, beside the loop that people write today, on a broker of its own.

Each is timed as a whole process, on the cores that the broker runs on too. Latency is from the
moment that an event is due to be sent until the broker appends its decision.
"""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow.compute as pc

from benchmarks import generated
from benchmarks.speed_run import peer
from benchmarks.timing import COMMAND, Result, at_most, fastest, process, running, versus
from hdda_connectors.kafka.client import Outgoing
from hdda_connectors.kafka.destination import Destination
from hdda_stream.features.arrays import text_array
from tests.kafka.topics import Topics, eventually
from tools.broker import Broker, missing_programs

_WIDTH, _PARTITIONS = 20, 3
_BARS = {"kafka-python": 3, "confluent-kafka": 8}
_TICK_SECONDS = 0.005
_MOST_AT_ONCE = 5000
_WARM_UP = 2000
#: Under load the messages go this many times, so that the run has to save its weights meanwhile.
_LAPS = 4


def kafka(folder: Path, scale: float) -> Iterator[Result]:
    if missing := missing_programs():
        yield Result("Kafka to Kafka", f"not run, for lack of {', '.join(missing)}", met=False)
        return
    rows = int(600_000 * scale)
    lines = generated.write_json_lines(folder / "events.jsonl", rows, _WIDTH).read_bytes().split()
    values = text_array(lines)
    messages = Outgoing(pc.extract_regex(values, '"entity":"(?P<key>[^"]*)').field(0), values)
    with Broker(folder / "broker") as broker, closing(Topics(broker.address)) as topics:
        bench = _Bench(folder, topics, messages)
        *ours, plain = bench.throughput()
        for (client, bar), took in zip(_BARS.items(), ours, strict=True):
            work = f"Kafka to Kafka by {client}, state on, {rows:,} events of {_WIDTH}"
            yield versus(work, rows, took, "kafka-python + `json` + River", plain, bar)
        lone = bench.latencies(max(5, int(50 * scale)), per_second=4)
        yield at_most(f"Kafka, slowest of {len(lone)} lone events", lone.max(), " ms", 200)
        light = np.percentile(bench.latencies(int(20_000 * scale), per_second=1000), 99)
        yield Result("Kafka, p99 latency at 1,000 events/s", f"{light:.0f} ms")
        rate = rows / ours[0] / 2
        loaded = bench.latencies(_LAPS * rows, rate)
        work = f"Kafka, p99 latency at half load ({rate:,.0f} events/s)"
        yield at_most(work, np.percentile(loaded, 99), " ms", 100)


class _Bench:
    def __init__(self, folder: Path, topics: Topics, messages: Outgoing) -> None:
        self._folder, self._topics, self._messages = folder, topics, messages

    def throughput(self) -> list[float]:
        """The seconds that each client takes for all the messages, and then the plain loop."""
        topics, rows = self._topics, len(self._messages.keys)
        events, outputs = topics.create(_PARTITIONS), []
        self._send(events, 0, rows, per_second=2_000_000)

        def new_output() -> str:
            outputs.append(topics.create(_PARTITIONS))
            return outputs[-1]

        def ours(client: str) -> None:
            process(*self._command(events, new_output(), client), "--until-end")

        def plain() -> None:
            peer("river_kafka", topics.address, events, new_output(), str(rows))()

        times = fastest(*(partial(ours, client) for client in _BARS), plain, rounds=2)
        assert all(topics.count(output) == rows for output in outputs)
        return times

    def latencies(self, count: int, per_second: float) -> np.ndarray:
        """In milliseconds, for events sent at a steady rate to a run that is under way."""
        topics = self._topics
        events = topics.create(_PARTITIONS)
        decisions = topics.create(_PARTITIONS, config={"message.timestamp.type": "LogAppendTime"})
        with running(*self._command(events, decisions, "kafka-python")):
            for start, stop, rate in (0, _WARM_UP, 4000), (_WARM_UP, _WARM_UP + count, per_second):
                self._send(events, start, stop, rate)
                eventually(lambda: topics.count(decisions) == stop, 600)  # noqa: B023
        due = {f"{m.partition()}:{m.offset()}": m.timestamp()[1] for m in topics.read(events)}
        pairs = sorted(
            (due[json.loads(m.value())["id"].split(":", 2)[2]], m.timestamp()[1])
            for m in topics.read(decisions)
        )
        return np.diff(pairs[_WARM_UP:]).ravel()

    def _command(self, events: str, decisions: str, client: str) -> list[str]:
        folder, url = Path(mkdtemp(dir=self._folder)), self._topics.url
        (folder / "config.toml").write_text(f'[kafka]\nclient = "{client}"\n')
        options = "--state", folder / "state", "--config", folder / "config.toml"
        return [*COMMAND, "run", url(events), "--out", url(decisions), *map(str, options)]

    def _send(self, topic: str, start: int, stop: int, per_second: float) -> None:
        """Each tick sends all that is due, stamped with the time that its first was due."""
        with closing(Destination(self._topics.url(topic), {})) as destination:
            began, first = time.time(), start
            while first < stop:
                due = began + (first - start) / per_second
                time.sleep(max(0, due + _TICK_SECONDS - time.time()))
                last = start + 1 + int((time.time() - began) * per_second)
                last = min(last, stop, first + _MOST_AT_ONCE)
                tick = self._messages.take(np.arange(first, last) % len(self._messages.keys))
                destination.send(destination.spread(tick), int(1000 * due))
                first = last
