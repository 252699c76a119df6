"""`hdda-stream run`."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from hdda_stream.cli.logs import start_logging
from hdda_stream.cli.options import INPUT, JSON, LEARNING, SOURCES, gather, option
from hdda_stream.errors import InputError

EXAMPLES = """\b
Examples:
  hdda-stream run river://Phishing --period 250
  hdda-stream run events.csv --entity account --label fraud --out decisions.parquet
  hdda-stream run 'url/Day*.svm' --period file --model anchored --set radius=1 --json
  hdda-stream run today.parquet --warmup history.parquet --state state --capacity 200
  hdda-stream run kafka://localhost:9092/events --state state --out kafka://localhost:9092/flags
"""

OUTPUT = [
    option("out", str, "DEST", "Write decisions to a .parquet, .jsonl or .csv path, - or a topic."),
    option("review-only", bool, None, "Write only the decisions that enter the review queue."),
    option("rejects", str, "DEST", "Set bad rows aside here, and go on."),
    option("state", str, "DIR", "Keep everything here, and go on from what is there."),
]
OPERATION = [
    option("warmup", list[str], "SOURCE", "Learn this history first, without flagging anything."),
    option("capacity", int, "N", "Set each period's threshold for about N reviews."),
    option("challenger", str, "NAME", "A second model to run beside the first, or none."),
    option("challenger-set", list[str], "NAME=VALUE", "A parameter of the challenger."),
    option("keep", str, "LENGTH", "How long rows wait for labels. [default: 180d, or 10000000]"),
    option("until-end", bool, None, "Stop at the end that a topic has now."),
    option("accept-gap", bool, None, "Go on though a topic no longer has the saved offset."),
    option("rewind-clock", bool, None, "Let the clock go back, after a mistyped time."),
    option("allow-bad", bool, None, "Go on even if nearly all input is bad."),
    option("metrics", str, "[HOST:]PORT", "Serve /metrics and /health. [default host: 127.0.0.1]"),
    option("spark", str, "MASTER", "Run on Spark, such as local[4] or spark://HOST:7077."),
    option("shards", int, "N", "On Spark, split the entities into N parts. [default: 16]"),
    option("log-json", bool, None, "Write logs as JSON lines."),
]


@click.command(params=[SOURCES, JSON, *OUTPUT, *LEARNING, *INPUT, *OPERATION], epilog=EXAMPLES)
def run(sources: Sequence[str], as_json: bool, **options: Any) -> None:
    """Score, decide, record and learn a stream, and print its CUFP."""
    start_logging(bool(options["log_json"]))
    sources, given = gather(sources, options)
    log_json, as_json = bool(given.pop("log_json", False)), given.pop("json", False) or as_json
    start_logging(log_json)
    data_on_stdout = "-" in (given.get("out"), given.get("rejects"))
    if as_json and data_on_stdout:
        raise InputError(
            "--json and the destination - would share standard output. Write records to a file."
        )

    from hdda_stream.engine import runner
    from hdda_stream.engine.stopping import Interrupted

    try:
        with ExitStack() as stack:
            watchers = _watchers(stack, given.pop("metrics", None), show_progress=not log_json)
            summary = runner.run(*sources, watchers=watchers, **given)
    except Interrupted as stop:
        logging.getLogger("hdda_stream").warning(str(stop))
        sys.exit(128 + stop.signal_number)
    if as_json:
        print(json.dumps(summary))
    else:
        from hdda_stream.cli.summary import print_summary

        print_summary(summary, sys.stderr if data_on_stdout else sys.stdout)


def _watchers(stack: ExitStack, metrics: str | int | None, show_progress: bool) -> list[Any]:
    watchers: list[Any] = []
    if metrics is not None:
        from hdda_stream.engine.monitor import serving

        watchers.append(stack.enter_context(serving(str(metrics))))
    if show_progress and sys.stderr.isatty():
        from hdda_stream.cli.progress import run_progress

        watchers.append(stack.enter_context(run_progress()))
    return watchers
