"""The lines that say how a file was understood."""

import json
import logging

import pytest

from hdda_stream import run


@pytest.mark.parametrize(
    ("names", "summary"),
    [
        (["b.x", "b.y", "a"], "b.x, b.y, a"),
        (list("abcdefghijkl"), "a, b, c, d, e, f, g, h, i, j and 2 more"),
        ([*(f"ip.{n}.x" for n in range(11)), "ip", "os.a"], "ip.* (11), ip, os.*"),
        (["a.x", "a.y", *"bcdefghijkl"], "a.* (2), b, c, d, e, f, g, h, i, j and 2 more"),
    ],
)
def test_many_names_are_counted_by_group(names, summary, tmp_path, caplog):
    path = tmp_path / "events.jsonl"
    path.write_text(json.dumps({"entity": 1, "features": dict.fromkeys(names, 2)}))
    with caplog.at_level(logging.INFO, "hdda_stream"):
        run(path)
    assert f"  Numbers: {summary}" in caplog.messages
