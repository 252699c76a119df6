"""The commands that look after a state."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hdda_stream.cli.options import ENTITY, INPUT, JSON, SOURCES, STATE, gather, option

FLAGGED = option("flagged", str, "COL", "The column that says who was flagged. [default: all]")


@click.command(params=[STATE, JSON])
def status(state: Path, as_json: bool) -> None:
    """Print a state's figures, also during a run."""
    from hdda_stream.cli.summary import print_summary
    from hdda_stream.engine.state.reader import read_state

    with read_state(state) as reader:
        summary = reader.summary()
    if as_json:
        print(json.dumps(summary))
    else:
        print_summary(summary, sys.stdout)


@click.command(params=[STATE])
@click.argument("version", required=False, help="A period's number, or undo. With none, list them.")
@click.option("--withdraw-verdicts", is_flag=True, help="Also withdraw the verdicts given since.")
def rollback(state: Path, version: str | None, withdraw_verdicts: bool) -> None:
    """Serve and learn on from an earlier period's model."""
    from hdda_stream.engine.state.reader import read_state
    from hdda_stream.engine.state.requests import request

    if version is not None:
        print(request(state, "rollback", version=version, withdraw_verdicts=withdraw_verdicts))
        return
    with read_state(state) as reader:
        began = {str(p["version"]): p["start"] for p in reader.summary()["periods"]}
        for name, spec in reader.shelf.versions.items():
            when = f"as period {name} began" if name in began else "before the last change"
            print(f"{name:>7}  {spec.name}, {when}  {began.get(name) or ''}".rstrip())


@click.command(params=[STATE])
def promote(state: Path) -> None:
    """Make the challenger the live model."""
    from hdda_stream.engine.state.requests import request

    print(request(state, "promote"))


@click.command(params=[STATE, SOURCES, FLAGGED, *INPUT])
def seed(state: Path, sources: Sequence[str], flagged: str | None, **options: Any) -> None:
    """Take over another system's flags and verdicts (labels)."""
    from hdda_stream.engine.settings import Settings
    from hdda_stream.engine.state import seeding

    sources, given = gather(sources, options)
    count = seeding.seed(state, sources, Settings.among(given).reading, flagged)
    print(f"Seeded {count:,} entities.")


@click.command(params=[STATE])
@click.option("--out", required=True, metavar="DEST", help="A .parquet, .jsonl or .csv path, or -.")
@click.option("--challenger-only", is_flag=True, help="Only those that the challenger alone flags.")
def export(state: Path, out: str, challenger_only: bool) -> None:
    """Write the ledger as a table, one row an entity."""
    from hdda_stream.analysis.export import export_ledger
    from hdda_stream.engine.state.reader import read_state

    with read_state(state) as reader:
        count = export_ledger(reader, out, challenger_only)
    print(f"Exported {count:,} entities.", file=sys.stderr)


@click.command(params=[STATE, ENTITY])
def erase(state: Path, entity: str) -> None:
    """Remove one entity's id and stored features, for good."""
    from hdda_stream.engine.state.requests import request

    print(request(state, "erase", entity=entity))
