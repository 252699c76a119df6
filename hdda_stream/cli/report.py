"""`hdda-stream report`."""

import json
import logging
from pathlib import Path

import click

from hdda_stream.cli.options import JSON, STATE, TRUSTED_MODEL, option
from hdda_stream.errors import InputError

PAGE = option("out", Path, "FILE.html", "The page to write.")


@click.command(params=[STATE, PAGE, TRUSTED_MODEL, JSON])
def report(state: Path, out: Path | None, model: str | None, as_json: bool) -> None:
    """Write a page on a state: CUFP, review load, drift and weight moves. Also during a run."""
    if not out and not as_json:
        raise InputError("Name the page to write with --out FILE.html, or give --json.")
    if out:
        check_page_path(out, "--out")

    from hdda_stream.analysis.pages.report import report_page
    from hdda_stream.analysis.report import state_report

    figures = state_report(state, model)
    if out:
        write_page(out, report_page(figures, f"Report on {state.resolve().name}"))
    if as_json:
        print(json.dumps(figures))


def check_page_path(path: Path, option: str) -> None:
    """Refuse before the work begins. The ending also keeps a slip from overwriting a data file."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{option} {path} is not a page. Give a file name that ends in .html.")
    if not path.parent.is_dir():
        raise InputError(f"{option} {path}: there is no folder {path.parent}. Make it first.")


def write_page(path: Path, html: str) -> None:
    path.write_text(html, "utf-8", errors="replace")
    logging.getLogger("hdda_stream").info("Wrote %s.", path)
