"""What later texts must share with the training texts."""

from typing import Any

from skood._inputs.formats import InputFormat
from skood._inputs.rows import PlainRows
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import read_texts


class TextFormat(InputFormat):
    """Single texts, or pairs of them."""

    @property
    def has_pairs(self) -> bool:
        return self.shape == (2,)

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = TextRows(read_texts(X, name=name), X)
        if rows.shape != self.shape:
            found, trained = (["single texts", "pairs"][s[0] - 1] for s in (rows.shape, self.shape))
            raise ValueError(f"{name} holds {found}, but the training rows were {trained}.")
        return rows
