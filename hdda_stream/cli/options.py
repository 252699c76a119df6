"""Options that several commands share, and the config file that can hold them."""

import json
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from hdda_stream.errors import InputError

_TYPES: dict[Any, Any] = {Path: click.Path(path_type=Path), list[str]: str}


def option(name: str, kind: Any, metavar: str | None, help: str) -> click.Option:
    """An option whose default is None, so that a config file or a state can fill it in."""
    return click.Option(
        [f"--{name}"],
        type=_TYPES.get(kind, kind),
        is_flag=kind is bool,
        multiple=kind == list[str],
        default=None,
        metavar=metavar,
        help=help,
    )


JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as a JSON object.")
STATE = click.Argument(["state"], type=_TYPES[Path], help="A state directory.")
ENTITY = click.Argument(["entity"], help="Its id.")
SOURCES = click.Argument(
    ["sources"],
    nargs=-1,
    metavar="[SOURCE]...",
    help="A path, a glob, -, kafka://host:port/topic or river://Phishing.",
)
TRUSTED_MODEL = option("model", str, "NAME", "Allow the state's package.module:factory to load.")

INPUT = [
    option("entity", str, "COL", "The column of entity ids. [default: entity]"),
    option("no-entity", bool, None, "Treat each row as its own entity."),
    option("label", str, "COL", "The column of labels. [default: label]"),
    option("positive", str, "VALUE", "The label that means positive. Any other is negative."),
    option("time", str, "COL", "The column of times. [default: time]"),
    option("weight", str, "COL", "The column of weights. [default: weight]"),
    option("labels", list[str], "SOURCE", "A source of labels only, merged by time."),
    option("pick", list[str], "COLS", "Use only these columns as features. Globs work."),
    option("drop", list[str], "COLS", "Leave these columns out."),
    option("category", list[str], "COLS", "Columns that look like numbers but are categories."),
    option("number", list[str], "COLS", "Columns that are numbers though stored as text."),
    option("text", list[str], "COLS", "Columns to split into words and word pairs."),
    option("format", str, "NAME", "The file format, where the name does not tell it."),
    option("encoding", str, "NAME", "The text encoding. [default: utf-8]"),
    option("delimiter", str, "CHAR", "The CSV separator. [default: detected]"),
    option("decimal", str, "CHAR", "The decimal mark, a point or a comma."),
    option("thousands", str, "CHAR", "The thousands mark, if numbers have one."),
    option("time-format", str, "PATTERN", "How times are written, such as %d/%m/%Y, or ms."),
    option("config", Path, "FILE.toml", "Read options from a file. The command line wins."),
]
LEARNING = [
    option("period", str, "LENGTH", "Such as 5000, 6h, 1w, 1mo or file. [default: 1d, or 10000]"),
    option("threshold", float, "P", "Flag scores above this. [default: 0.5]"),
    option("model", str, "NAME", "experts (the default), anchored or package.module:factory."),
    option("set", list[str], "NAME=VALUE", "A parameter of the model, such as radius=0.5."),
    option("baseline", str, "COL", "A column with your current model's probability."),
    option("policy", str, "NAME", "history (the default), or plain: only the threshold counts."),
    option("margin", float, "LOGITS", "What an unchanged, clear entity needs above the threshold."),
    option("volatile", list[str], "COLS", "Columns that do not make an entity count as changed."),
    option("explore", float, "RATE", "Send this share of clear entities to review. [default: 0]"),
    option("seed", int, "N", "The seed of random draws. [default: 0]"),
]

_COLUMN_LISTS = ("pick", "drop", "category", "number", "text", "volatile")
_ASSIGNMENTS = {"set": "params", "challenger_set": "challenger_params"}
# The types of the keys that Settings does not check. Nothing is a `watchers`, which takes code.
_RUN_ONLY: dict[str, Any] = {
    "sources": str | list,
    "warmup": str | list,
    "state": str,
    "spark": str | dict,
    "shards": int,
    "watchers": (),
    **dict.fromkeys(["until_end", "accept_gap", "allow_bad", "rewind_clock"], bool),
}
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def gather(sources: Sequence[str], options: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The sources and the options that were given, over the config file's, as `run` names them."""
    typed: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value not in (None, ())
    }
    given = _read_config(typed.pop("config")) if "config" in typed else {}
    for name in typed.keys() & _COLUMN_LISTS:
        typed[name] = [column.strip() for listed in typed[name] for column in listed.split(",")]
    for name, target in _ASSIGNMENTS.items():
        if params := given.pop(name, {}) | dict(map(_assignment, typed.pop(name, ()))):
            typed[target] = params
    configured = given.pop("sources", [])
    sources = sources or ([configured] if isinstance(configured, str) else configured)
    if not sources:
        raise InputError("There is no source. Give a path, or try river://Phishing.")
    return list(sources), given | typed


def _assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON, a number, none, or else text.

    >>> _assignment("lr=.5"), _assignment("radius=None"), _assignment("serve=snapshot")
    (('lr', 0.5), ('radius', None), ('serve', 'snapshot'))
    """
    name, found, value = (part.strip() for part in text.partition("="))
    if not found:
        raise InputError(f"--set {text} has no value. Write it as NAME=VALUE.")
    for parse in (json.loads, float):
        with suppress(ValueError):
            return name.replace("-", "_"), parse(value)
    return name.replace("-", "_"), _WORDS.get(value.lower(), value)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a TOML file in UTF-8: {error}") from error
    config = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name in config.keys() & _ASSIGNMENTS:
        if not isinstance(config[name], dict):
            raise InputError(f"{path}: {name} must be a table, such as [{name}] and then lr = 0.1.")
    for name, kind in _RUN_ONLY.items():
        if name in config and not isinstance(config[name], kind):
            raise InputError(f"{path}: {name} cannot be {config[name]!r}. See run --help.")
    schemes = [k for k, v in config.items() if isinstance(v, dict) and k not in _ASSIGNMENTS]
    if connectors := {scheme: config.pop(scheme) for scheme in schemes}:
        config["connectors"] = connectors
    return config
