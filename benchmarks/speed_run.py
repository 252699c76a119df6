"""`hdda-stream run` as a whole process, beside Vowpal Wabbit and River."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import generated
from benchmarks.timing import COMMAND, Result, at_most, fastest, process, running, seconds, versus

ANCHORED = ("--model", "anchored")


def ours(*arguments: str | Path) -> Callable[[], int]:
    return partial(process, *COMMAND, "run", *arguments, "--json")


def peer(*arguments: str | Path) -> Callable[[], int]:
    return partial(process, sys.executable, "-m", "benchmarks.peers", *arguments)


def with_state(folder: Path, *arguments: str | Path) -> Callable[[], None]:
    def run() -> None:
        state = folder / "state"
        ours(*arguments, "--state", state)()
        state.rename(folder / f"used-{len(list(folder.iterdir()))}")  # deleting it would be timed

    return run


def start_up(folder: Path, scale: float) -> Iterator[Result]:
    path = generated.write_dense_csv(folder / "small.csv", 1000, 20)
    cold = partial(ours(path), env={"NUMBA_CACHE_DIR": str(folder / "kernels")})
    yield at_most("First run, compiling", seconds(cold), " s", 20)
    help_time, run_time = fastest(partial(process, *COMMAND, "--help"), ours(path), rounds=5)
    yield at_most("`--help`", help_time, " s", 0.3)
    yield at_most("`run` on 1,000 rows", run_time, " s", 2)


def svmlight(folder: Path, scale: float) -> Iterator[Result]:
    rows = int(2_000_000 * scale)
    svm, vw = generated.write_svmlight(folder / "rows.svm", rows, 115)
    runs = ours(svm, *ANCHORED), ours(svm), peer("vowpal_wabbit", vw)
    anchored, default, wabbit, durable = fastest(*runs, with_state(folder, svm), rounds=2)
    work = f"`run`, svmlight, {rows:,} rows of 115"
    yield versus(f"{work}, `--model anchored`", rows, anchored, "Vowpal Wabbit", wabbit, 3)
    yield versus(f"{work}, default model", rows, default, "Vowpal Wabbit", wabbit, 2)
    yield at_most(f"{work}, time with `--state` over without", durable / default, "x", 1.3)

    half, _ = generated.write_svmlight(folder / "half.svm", rows // 2, 115)
    small, large = (ours(path, *ANCHORED)() / 2**20 for path in (half, svm))
    yield Result(f"{work}, peak memory at half and at all", f"{small:,.0f}, {large:,.0f} MiB")

    cached = peer("vowpal_wabbit", vw, "--cache")
    cached()
    for keys in ("int32", "string"):
        parquet = generated.write_parquet(folder / "rows.parquet", rows, 115, keys)
        mine, wabbit = fastest(ours(parquet, "--no-entity", *ANCHORED), cached, rounds=2)
        work = f"The same rows from Parquet with {keys} keys, `--model anchored`"
        yield versus(work, rows, mine, "Vowpal Wabbit's cache", wabbit)


def other_shapes(folder: Path, scale: float) -> Iterator[Result]:
    for full, width in ((10_000_000, 10), (100_000, 1000), (10_000, 115)):
        rows = int(full * scale)
        svm, vw = generated.write_svmlight(folder / f"{width}.svm", rows, width)
        mine, wabbit = fastest(ours(svm, *ANCHORED), peer("vowpal_wabbit", vw), rounds=2)
        work = f"`run`, svmlight, {rows:,} rows of {width:,}, `--model anchored`"
        yield versus(work, rows, mine, "Vowpal Wabbit", wabbit)


def tables(folder: Path, scale: float) -> Iterator[Result]:
    rows = int(400_000 * scale)
    path = generated.write_json_lines(folder / "rows.jsonl", rows, 115)
    mine, river, durable = fastest(
        ours(path), peer("river_json", path), with_state(folder, path), rounds=2
    )
    work = f"`run`, JSON lines, {rows:,} rows of 115"
    yield versus(work, rows, mine, "`json` + River", river, 4)
    yield at_most(f"{work}, time with `--state` over without", durable / mine, "x", 2)

    rows = int(1_000_000 * scale)
    path = generated.write_dense_csv(folder / "rows.csv", rows, 20)
    mine, river = fastest(ours(path), peer("river_csv", path), rounds=2)
    yield versus(f"`run`, CSV, {rows:,} rows of 20", rows, mine, "River", river, 10)
    (late,) = fastest(ours(generated.write_late_labels(folder / "late.csv", rows, 20)), rounds=2)
    yield Result("The same, with a late label for one row in five", f"{rows / late:,.0f}/s")


def operations(folder: Path, scale: float) -> Iterator[Result]:
    entities = int(5_000_000 * scale)
    events, state = folder / "many.csv", folder / "many"
    table = pl.read_csv(generated.write_dense_csv(events, entities, 5))
    table.with_columns(entity=pl.format("account-{}", pl.int_range(entities))).write_csv(events)
    arguments = events, "--state", state, "--period", "100000"
    ours(*arguments)()
    explain = partial(process, *COMMAND, "explain", state, f"account-{entities - 1}")
    report = partial(process, *COMMAND, "report", state, "--out", folder / "report.html")
    times = fastest(explain, report, ours(*arguments))
    yield at_most(f"`explain`, {entities:,} entities", times[0], " s", 2)
    with running(*COMMAND, "run", events, "--state", folder / "busy", "--period", "100000") as run:
        time.sleep(2)
        during = [seconds(explain) for _ in range(3) if run.poll() is None]
    if during:
        yield at_most("The same beside a full-speed replay, slowest of 3", max(during), " s", 2)
    yield Result(f"`report`, {entities:,} entities", f"{times[1]:.1f} s")
    yield Result(f"A restart with nothing new, {entities:,} entities", f"{times[2]:.1f} s")


def real(data: Path) -> Iterator[Result]:
    """Each table in a folder of your own, with `entity` and `label` columns."""
    for path in sorted([*data.glob("*.parquet"), *data.glob("*.csv*")]):
        command = [*COMMAND, "run", str(path), "--json"]
        done = subprocess.run(command, capture_output=True, check=False)
        if not done.returncode:
            events = json.loads(done.stdout)["events"]
            (took,) = fastest(ours(path))
            backtest = seconds(partial(process, *COMMAND, "backtest", path))
            yield Result(f"`run`, {path.name}, {events:,} rows", f"{events / took:,.0f}/s")
            yield Result(f"`backtest`, {path.name}", f"{backtest:.0f} s")
