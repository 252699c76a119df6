"""What the person on call can do to a state. Each says what it did, or changes nothing."""

import numpy as np

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.engine.state.shelf import UNDO
from hdda_stream.engine.state.store import State
from hdda_stream.errors import InputError
from hdda_stream.features.arrays import text_array
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.text_index import ABSENT
from hdda_stream.memory import Array

#: The verdicts that the last rollback withdrew or gave back, so that it can be undone.
_REVERSAL = "reversal"


def roll_back(state: State, version: str, withdraw_verdicts: bool = False) -> str:
    """Serve and go on learning from an earlier version, or with "undo" reverse the last change."""
    if withdraw_verdicts and version == UNDO:
        raise InputError("An undo gives withdrawn verdicts back. Leave out --withdraw-verdicts.")
    engine = state.engine
    engine.model = state.shelf.roll_back(version, engine.model)
    entries = engine.casebook.ledger.entries
    if version == UNDO:
        count = _change_verdicts(state, *_reversal(state))
        return f"Undid the last rollback or promotion, and changed back {count:,} verdicts."
    since = (entries["verdict"] != UNLABELLED) & (entries["verdict_period"] >= int(version))
    slots = np.flatnonzero(since & withdraw_verdicts)
    count = _change_verdicts(state, slots, np.zeros(len(slots), np.int8))
    withdrawn = f", and withdrew {count:,} verdicts" if withdraw_verdicts else ""
    return f"Rolled back to version {version}{withdrawn}. The version 'undo' reverses this."


def promote(state: State) -> str:
    """Make the challenger the live model."""
    engine = state.engine
    if engine.challenger is None:
        raise InputError("The state has no challenger. Start one with: run --challenger MODEL")
    state.shelf.promote(engine.model)
    engine.model = engine.challenger.model
    state.drop_challenger()
    _change_verdicts(state, np.zeros(0, np.int64), np.zeros(0, np.int8))
    return f"Promoted the challenger, {engine.model.spec.name}. The version 'undo' reverses this."


def erase(state: State, entity: str) -> str:
    """Remove an entity's id and stored features. It stays in the counts, unnamed."""
    engine, book = state.engine, state.engine.casebook
    (slot,) = book.entities.find(text_array([entity])).tolist()
    if slot == ABSENT:
        raise InputError("The state has no such entity. Ids are text, so 007 and 7 differ.")
    count = book.store.erase(int(book.ledger.entries["latest"][slot]))
    book.entities.erase(slot)
    book.ledger.erase(slot)
    if engine.challenger and slot < len(engine.challenger.ledger.entries):
        engine.challenger.ledger.erase(slot)
    engine.sample.replace([])
    return f"Erased the entity's id and its {count:,} stored events."


def _change_verdicts(state: State, slots: Array, verdicts: Array) -> int:
    ledger = state.engine.casebook.ledger
    before = {"slots": slots, "before": ledger.entries.take(slots), "after": verdicts}
    patches = {name: Patch.whole(array) for name, array in before.items()}
    state.journal.save(_REVERSAL, Checkpoint({}, patches))
    ledger.set_verdicts(slots, verdicts)
    return len(slots)


def _reversal(state: State) -> tuple[Array, Array]:
    """The verdicts to give back, to entities that have neither changed nor been judged since."""
    saved = state.journal.arrays(_REVERSAL)
    now, before = state.engine.casebook.ledger.entries.take(saved["slots"]), saved["before"]
    untouched = now["verdict"] == saved["after"]
    for field in ("verdict_period", "fingerprint"):
        untouched &= now[field] == before[field]
    return saved["slots"][untouched], before["verdict"][untouched]
