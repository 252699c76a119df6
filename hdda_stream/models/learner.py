"""All the state of a linear classifier, behind one lock: names, live weights and served weights."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdda_stream.checkpoint import Checkpoint, Patch
from hdda_stream.features.encoder import Encoder, Expansion
from hdda_stream.features.encoding import Batch
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.features.rows import Rows
from hdda_stream.features.vocabulary import Positions, Vocabulary
from hdda_stream.helper import Helper
from hdda_stream.memory import Array
from hdda_stream.models.budget import RecentRows, allowed_move
from hdda_stream.models.fast_lane import FastLane
from hdda_stream.models.live import Changes, LiveModel, Vector
from hdda_stream.models.losses import logit
from hdda_stream.models.serving import Serving, dot, to_probabilities

Labels = NDArray[np.int8]


class Terms(NamedTuple):
    """One row as the model sees it: its own features in their order, and then derived ones."""

    slots: Positions
    values: Vector
    weights: Vector  # as served
    hashes: NDArray[np.uint64]  # of the names of its own features


class LinearLearner:
    """Takes only validated input. Public methods take the lock, and private ones expect it."""

    def __init__(
        self,
        make_live: Callable[[Changes], LiveModel],
        expansion: Expansion,
        serving: Serving,
        max_new_flags: float | None,
        max_features: int,
    ) -> None:
        self.vocabulary = Vocabulary()
        self._changes = Changes()
        self.live = make_live(self._changes)
        self.lock = FastLane(on_close=self._admit_all)
        self.period: int | None = None
        self.forgotten = 0
        self._encoder = Encoder(self.vocabulary, expansion, max_features)
        self._serving, self._budget, self._max_features = serving, max_new_flags, max_features
        self._recent = RecentRows()
        self._classes: set[int] = set()
        self._serves_trained = False

    def margin_one(self, x: Any) -> float:
        with self.lock:
            self._encoder.one(x, UNLABELLED, 0.0)
            self._admit_all()
            self.live.replay(self._encoder.batch, 1)
            margin = float(self._served(self._encoder.batch, 1)[0])
            self._open_lane()
        return margin

    def learn_one(self, x: Any, label: int, weight: float) -> None:
        with self.lock:
            encoder = self._encoder
            grew = encoder.one(x, label, weight)
            self._admit_all()
            self.live.replay(encoder.batch, 1)
            if weight:
                self._classes.add(label)
            self.lock.learned += 1
            if self._notes_rows:
                self._note_rows(encoder.batch.rows(1))
            if grew:
                self._stay_in_limit()
            self._advance_if_due(self.period)
            self._open_lane()

    def replay(self, rows: Rows, labels: Labels, weights: Vector, crowded: bool = False) -> Vector:
        """Each row's served probability, from before it is learned."""
        with self.lock:
            scores = self._replay(rows, labels, weights, None, crowded)
        to_probabilities(scores)
        return scores

    def learn(self, rows: Rows, labels: Labels, weights: Vector) -> None:
        """Learn rows that all have labels, and advance wherever a period ends among them."""
        with self.lock:
            self._replay(rows, labels, weights, self.period, crowded=False)

    def advance(self, sample: Rows | None, threshold: float) -> None:
        def allowed(old: Vector, new: Vector) -> float:
            parts = self.encoded(sample) if sample else [self._recent.rows()]
            before, after = np.hstack([(dot(old, rows), dot(new, rows)) for rows in parts])
            return allowed_move(before, after, logit(threshold), self._budget or 0)

        with self.lock:
            self.lock.learned = 0
            is_trained = len(self._classes) == 2
            if is_trained:
                self.live.move_anchor()
            if self._classes and not self._serving.is_live:
                # An untrained model has no flags to preserve, and no budget would ever let it go.
                limit = allowed if self._budget is not None and self._serves_trained else None
                self._serving.advance(self.live.weights(slice(None)), limit)
            self._serves_trained = is_trained

    def start_from(
        self, weights: dict[Any, float], adopt: Callable[[Positions, Vector], None]
    ) -> None:
        """Add the names of trained weights, let the live model adopt them, and serve it."""
        self._encoder.one(weights, POSITIVE, 0.0)
        self._admit_all()
        row = self._encoder.batch.rows(1).compact()
        adopt(row.columns, row.values)
        self._classes = {POSITIVE, NEGATIVE}
        self.advance(None, 0.5)

    def served_weights(self, slots: Positions) -> Vector:
        with self.lock:
            return self._serving.weights(slots, self.live.weights(slots))

    def terms(self, row: Rows) -> Terms:
        """A single row's entries, beside their served weights."""
        with self.lock:
            encoded = next(self.encoded(row)).compact()
            slots, own = encoded.columns.copy(), row.indptr[1] - row.indptr[0]
            hashes = self._encoder.hashes[:own].copy()
            return Terms(slots, encoded.values.copy(), self.served_weights(slots), hashes)

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A copy of all that `restore` needs. Unlike a checkpoint, it changes nothing."""
        with self.lock:
            self._admit_all()
            arrays = self.live.state()[1] | self._serving.arrays()
            arrays |= self.vocabulary.arrays() | self._recent.arrays()
            return self._header(), {name: array.copy() for name, array in arrays.items()}

    def checkpoint(self) -> Checkpoint:
        with self.lock:
            self._admit_all()
            everything = self._changes.everything
            patches = self._changes.patches(self.live.state()[1], len(self.vocabulary))
            for part in (self.vocabulary, self._serving, self._recent):
                part_patches = part.checkpoint().patches
                patches |= _whole(part.arrays()) if everything else part_patches
            return Checkpoint(self._header(), patches)

    def forget_checkpoints(self) -> None:
        self._changes.everything = True

    def restore(self, header: dict[str, Any], arrays: dict[str, Array], saved: bool) -> None:
        """Take back a state. Unless it is `saved` in a store, the next checkpoint is whole."""
        # Kernels are called unchecked, and a store may hand over read-only views.
        arrays = {name: np.require(array, None, ["C", "A", "W"]) for name, array in arrays.items()}
        with self.lock:
            self.vocabulary.restore(header, arrays)
            self._recent.restore(header, arrays)
            self._serving.restore(header["serving"], arrays)
            self.live.restore(header["live"], arrays)
            self._classes, self.lock.learned = set(header["classes"]), header["learned"]
            self._serves_trained = header["serves_trained"]
            self.forgotten, self._changes.everything = header["forgotten"], not saved
            self._changes.saved = len(self.vocabulary)

    def _header(self) -> dict[str, Any]:
        return {
            "live": self.live.state()[0],
            "serving": self._serving.header(),
            "classes": sorted(self._classes),
            "serves_trained": self._serves_trained,
            "learned": self.lock.learned,
            "forgotten": self.forgotten,
        }

    @property
    def _notes_rows(self) -> bool:
        return self._budget is not None or not self._changes.everything

    def _admit_all(self) -> None:
        """Give each name its weights. A Ctrl-C may have come between the two."""
        self.live.admit(self.vocabulary, len(self.vocabulary))

    def _replay(
        self, rows: Rows, labels: Labels, weights: Vector, period: int | None, crowded: bool
    ) -> Vector:
        margins, done = np.empty(len(rows)), 0
        while done < len(rows):
            rest, stops = slice(done, None), self._period_ends(period, len(rows) - done)
            chunks = self._encoder.chunks(rows[rest], labels[rest], weights[rest], stops, crowded)
            try:
                for batch, count, slots in chunks:
                    self.live.admit(self.vocabulary, slots)
                    self.live.replay(batch, count)
                    margins[done : done + count] = self._served(batch, count)
                    self._note_batch(batch, count)
                    done += count
                    if slots > self._encoder.limit:
                        chunks.close()
                        self._stay_in_limit()
                    self._advance_if_due(period)
            except BaseException:  # such as Ctrl-C, between a change and its note
                self._changes.everything = True
                raise
            finally:
                chunks.close()
                self._admit_all()
        return margins

    def _period_ends(self, period: int | None, rows: int) -> range:
        """After which of the next labelled rows, short of the last, a period ends."""
        if period is None:
            return range(0)
        return range(max(1, int(period) - self.lock.learned), rows, int(period))

    def _open_lane(self) -> None:
        if self._serving.is_live and (lane := self.live.fast_lane()):
            compiled, model, room = lane
            rows = sys.maxsize if self.period is None else int(self.period) - self.lock.learned - 1
            if self._notes_rows or len(self._classes) < 2:
                rows = 0
            room = min(room, self._encoder.limit)
            self.lock.open(compiled, self._encoder.buffers(), model, max(rows, 0), room)

    def _advance_if_due(self, period: int | None) -> None:
        if period is not None and self.lock.learned >= period:
            self.advance(None, 0.5)

    def _served(self, batch: Batch, count: int) -> Vector:
        live = batch.margins[:count]
        return live if self._serving.is_live else self._serving.margins(batch.rows(count), live)

    def encoded(self, rows: Rows) -> Iterator[Rows]:
        """The rows over slots, in parts that overwrite one another. Hold the lock."""
        labels, weights = np.zeros(len(rows), np.int8), np.zeros(len(rows))
        while len(rows):
            count = self._encoder.rows(rows, labels[: len(rows)], weights)
            yield self._encoder.batch.rows(count)
            rows = rows[count:]

    def _note_batch(self, batch: Batch, count: int) -> None:
        labelled = batch.labels[:count].nonzero()[0]
        if not len(labelled):
            return
        self.lock.learned += len(labelled)
        if len(self._classes) < 2:
            self._classes.update(batch.labels[labelled][batch.weights[labelled] > 0].tolist())
        if self._notes_rows:
            rows = batch.rows(count)
            self._note_rows(rows.take(labelled) if len(labelled) < count else rows)

    def _note_rows(self, rows: Rows) -> None:
        self._changes.add(rows.columns[rows.entries], len(self.vocabulary))
        if self._budget is not None:
            self._recent.add(rows)

    def _stay_in_limit(self) -> None:
        if len(self.vocabulary) > self._encoder.limit:
            # Ctrl-C reaches only the main thread, and so cannot part names from their weights.
            with Helper("forgetting") as helper:
                helper.submit(self._forget).result()

    def _forget(self) -> None:
        """Drop the features that matter least, so that there is always room for new ones."""
        length = len(self.vocabulary)
        kept = self.vocabulary.keep_best(self.live.merits(), max(1, self._max_features * 3 // 4))
        self.live.keep(kept)
        self._serving.keep(kept)
        self._recent.keep(kept, length)
        self.forgotten += length - len(kept)
        self._changes.everything = True


def _whole(arrays: dict[str, Array]) -> dict[str, Patch]:
    return {name: Patch.whole(array) for name, array in arrays.items()}
