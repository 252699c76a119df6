"""`hdda-stream backtest`."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from hdda_stream.cli.logs import printable
from hdda_stream.cli.options import INPUT, JSON, LEARNING, SOURCES, gather, option
from hdda_stream.cli.report import check_page_path, write_page
from hdda_stream.cli.run import OPERATION, OUTPUT

log = logging.getLogger("hdda_stream")

EXAMPLES = """\b
With no --period, it picks one that gives up to 30 periods. With no --threshold,
it lowers 0.5 if that catches little.

\b
Examples:
  hdda-stream backtest river://Phishing
  hdda-stream backtest events.csv --entity account --label fraud --report backtest.html
  hdda-stream backtest events.csv --baseline old_score --model mine:make_model --json
  hdda-stream backtest events.csv --feedback 1 --explore 0.02
"""

REPORT = option("report", Path, "FILE.html", "Also write a page with charts.")
PROTOCOL = [
    click.Option(
        ["--rescore/--no-rescore"],
        default=None,
        help="Score test entities again in every later period. [default: if few come back]",
    ),
    option("feedback", int, "N", "Give a model labels for its review queue only, N periods late."),
    option("rejects", str, "DEST", "Set bad rows aside here, and go on."),
]

#: A config file is shared with `run`, and may hold these. Its destinations stay untouched.
_ONLY_FOR_RUN = {parameter.name for parameter in OUTPUT + OPERATION} | {"challenger_params"}


@click.command(params=[SOURCES, REPORT, JSON, *PROTOCOL, *LEARNING, *INPUT], epilog=EXAMPLES)
def backtest(sources: Sequence[str], report: Path | None, as_json: bool, **options: Any) -> None:
    """Replay a labelled history, and compare models by their CUFP at equal recall."""
    sources, given = gather(sources, options)
    as_json = given.pop("json", False) or as_json
    if report:
        check_page_path(report, "--report")

    from hdda_stream.analysis.backtest import runner

    with _progress() as progress:
        wanted = {name: value for name, value in given.items() if name not in _ONLY_FOR_RUN}
        result = runner.backtest(*sources, progress=progress, rejects=options["rejects"], **wanted)
    if report:
        from hdda_stream.analysis.pages.backtest import backtest_page

        names = ", ".join(source.rpartition("/")[2] for source in sources[:3])
        more = f" and {len(sources) - 3:,} more" * (len(sources) > 3)
        write_page(report, backtest_page(result, f"Backtest of {names}{more}"))
    if as_json:
        print(json.dumps(result))
    else:
        _print(result)


@contextmanager
def _progress() -> Iterator[Callable[[float | None, str], None]]:
    """A bar on a terminal, and elsewhere a line now and then, for a backtest that takes long."""
    from time import monotonic

    from hdda_stream.cli.progress import progress_bar

    said_at = monotonic()

    def say(share: float | None, note: str) -> None:
        nonlocal said_at
        if monotonic() - said_at > 10:
            said_at = monotonic()
            log.info(note if share is None else f"{share:.0%}: {note}")

    with progress_bar() as update:
        yield update if sys.stderr.isatty() else say


def _print(result: dict[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    from hdda_stream.analysis.backtest import findings
    from hdda_stream.analysis.backtest.comparison import SENSES
    from hdda_stream.cli.summary import console_for

    console = console_for(sys.stdout)
    console.print(f"{findings.setup(result)}\n", width=min(console.width, 100))
    for sense in SENSES:
        title, rows = findings.table(result, sense)
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for place, heading in enumerate(findings.HEADINGS):
            table.add_column(heading, justify="right" if place else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(title, table)
    for line in (findings.KEY, "", *result["findings"]):
        console.print(line, width=min(console.width, 100))
    print(f"\n{printable(result['command'])}")
