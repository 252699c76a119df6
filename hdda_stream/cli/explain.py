"""`hdda-stream explain`."""

import json
from pathlib import Path
from typing import Any

import click

from hdda_stream.cli.logs import printable
from hdda_stream.cli.options import ENTITY, JSON, STATE, TRUSTED_MODEL

_SHOWN = 8


@click.command(params=[STATE, ENTITY, TRUSTED_MODEL, JSON])
def explain(state: Path, entity: str, model: str | None, as_json: bool) -> None:
    """Say why an entity is flagged now, when it was fine before."""
    from hdda_stream.analysis.explain import explain_entity

    explanation = explain_entity(state, entity, model)
    print(json.dumps(explanation) if as_json else printable("\n".join(_lines(explanation))))


def _lines(e: dict[str, Any]) -> list[str]:
    verdict = {None: "no", True: "a positive", False: "a negative"}[e["verdict"]]
    lines = [f"{e['entity']} is {'flagged' if e['flagged'] else 'clear'}, with {verdict} verdict."]
    if history := e["history"]:
        earlier = [f"  ({len(history) - _SHOWN:,} earlier events)"] if len(history) > _SHOWN else []
        lines += ["", "History", *earlier, *map(_event, history[-_SHOWN:])]
    if now := e["now"]:
        title = f"The served model scores its latest features {now['score']:.3f}"
        lines += ["", f"{title}, which is {now['log_odds']:+.2f} in log-odds"]
        lines += _parts(now["features"], "  ")
        lines += [f"  {now['intercept']:+7.2f}  (intercept)"] if now["features"] else []
    if change := e["change"]:
        lines += [
            "",
            f"Since it was last clear, in period {change['from']['version']}, its score went from "
            f"{change['from']['score']:.3f} to {change['to']['score']:.3f}, "
            f"which is {change['log_odds']:+.2f} in log-odds",
            f"  {change['entity']:+7.2f}  because the entity changed",
            *_parts(change["entity_features"], "      "),
            f"  {change['model']:+7.2f}  because the model changed",
            *_parts(change["model_features"], "      "),
        ]
    return lines + [f"\n{note}" for note in e["notes"]]


def _event(event: dict[str, Any]) -> str:
    what = []
    if event["score"] is not None:
        cause = f" ({event['cause']})" if event["cause"] else ""
        what.append(
            f"scored {event['score']:.3f}, {'flagged' if event['flagged'] else 'clear'}{cause}"
        )
    if event["label"] is not None:
        what.append(f"labelled {'positive' if event['label'] else 'negative'}")
    return f"  period {event['version']}  {event['time'] or ''}  {', '.join(what)}"


def _parts(parts: list[dict[str, Any]], indent: str) -> list[str]:
    lines = [f"{indent}{part['log_odds']:+7.2f}  {part['name']}" for part in parts[:_SHOWN]]
    if rest := parts[_SHOWN:]:
        lines.append(f"{indent}{sum(p['log_odds'] for p in rest):+7.2f}  ({len(rest):,} others)")
    return lines
