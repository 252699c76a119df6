"""FEAD's automatic group: features that predict the source's labels and occur in the target."""

from typing import Any

import numpy as np

from hdda_stream.errors import InputError
from hdda_stream.features.labels import NEGATIVE, POSITIVE
from hdda_stream.features.rows import Rows
from hdda_stream.memory import Array
from hdda_stream.models import options
from hdda_stream.models.frames import rows_of
from hdda_stream.models.inputs import labels_of


def common_group(source: Any, y: Any, target: Any, share: float = 0.5) -> list[str]:
    """The names for a "common" group, the most informative first.

    A feature belongs if it occurs in the target, whose rows need no labels, and is within the top
    `share` of the source's features by the mutual information of its presence with the label.
    Features that tie at the edge are left out.

    >>> texts = ["a gem", "the gem", "a dud", "the dud"]
    >>> source = [dict.fromkeys(text.split(), 1) for text in texts]
    >>> common_group(source, [1, 1, 0, 0], target=[{"the": 1, "gem": 1, "blender": 1}])
    ['gem']
    """
    options.check("share", share, options.SHARE)
    source = rows_of(source)
    labels = labels_of(y, len(source))
    if len(np.unique(labels)) < 2:
        raise InputError("The source rows must hold both classes.")
    rows = Rows.concat([source, rows_of(target)]).named()
    names = np.array([] if rows.names is None else rows.names.to_pylist(), object)
    classes = [np.flatnonzero(labels == label) for label in (NEGATIVE, POSITIVE)]
    present = np.array([_occurrences(rows.take(members), len(names)) for members in classes])
    information = _mutual_information(present, np.array([[len(members)] for members in classes]))

    ranked = np.append(np.sort(information[present.any(axis=0)])[::-1], -1)
    is_informative = present.any(axis=0) & (information > ranked[int(share * (len(ranked) - 1))])
    common = np.flatnonzero(is_informative & (_occurrences(rows[len(source) :], len(names)) > 0))
    return list(names[common[np.argsort(-information[common], kind="stable")]])


def _occurrences(rows: Rows, width: int) -> Array:
    return np.bincount(rows.columns[rows.entries][rows.values[rows.entries] != 0], minlength=width)


def _mutual_information(present: Array, class_sizes: Array) -> Array:
    """Σ p(x, y)·log(p(x, y) / (p(x)·p(y))), given each class's count of each feature."""
    from scipy.special import rel_entr

    joint = np.array([present, class_sizes - present]) / class_sizes.sum()
    independent = joint.sum(axis=1, keepdims=True) * class_sizes / class_sizes.sum()
    # Rounded, so that equal counts in the two classes tie whatever the order of the sum.
    information: Array = rel_entr(joint, independent).sum(axis=(0, 1)).round(14)
    return information
