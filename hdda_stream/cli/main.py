"""The `hdda-stream` command. Commands import their work when called, so `--help` is quick."""

import gc
import logging
import os
import sys

import click

from hdda_stream.cli import backtest, explain, load, operate, report, run
from hdda_stream.cli.logs import start_logging
from hdda_stream.errors import InputError, RunError

EXAMPLES = """\b
Examples:
  hdda-stream run river://Phishing --period 250
  hdda-stream backtest events.csv --report backtest.html
  hdda-stream run events.csv --state state --out decisions.parquet
  hdda-stream explain state account-42
"""

COMMANDS = [
    run.run,
    backtest.backtest,
    load.load,
    report.report,
    explain.explain,
    operate.status,
    operate.rollback,
    operate.promote,
    operate.seed,
    operate.export,
    operate.erase,
]


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=COMMANDS,
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="hdda-stream", message="%(version)s", help="Show the version.")
def app() -> None:
    """Online learning that keeps adapting yet makes few new mistakes."""
    start_logging()


def main() -> None:
    """Bad input or options exit 2 and other failures 1, each with a message and no traceback."""
    # Nothing here multiplies large matrices, and idle BLAS threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would hand each batch's buffers back to the system, and fault them in again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")
    # Imports make many objects that live for ever, and batches make few.
    gc.set_threshold(200_000)
    try:
        app(prog_name="hdda-stream")
    except (InputError, RunError, OSError, MemoryError) as error:
        logging.getLogger("hdda_stream").error(str(error) or "The process ran out of memory.")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # spares the interpreter a last walk over them
