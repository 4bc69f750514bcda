"""The steps of an audit that read `X` itself: its model, its suspects and their examples."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skood._inputs.data import Data
from skood._inputs.images.rows import ImageRows
from skood._utils.seeding import Seed
from skood.inspection._columns import Evidence
from skood.inspection._findings import MARGIN_OVER_CHANCE, Finding, Findings
from skood.inspection._metadata import Column
from skood.inspection._model import Predicted, predict
from skood.inspection._plain import fit_plain_model
from skood.inspection._plot import choose_pictures
from skood.inspection._suspects.candidates import Links, Source
from skood.inspection._suspects.effects import examine_suspects
from skood.inspection._suspects.images import Images
from skood.inspection._suspects.ranking import Ranking
from skood.inspection._suspects.search import Wanted, is_table, open_source
from skood.inspection._suspects.tables import Table
from skood.inspection._suspects.texts import Texts

_MIN_ROWS = 30
_OF_BIASED_MODELS = ("biased_estimator", "biased_max_epochs", "cv", "lr", "batch_size")


@dataclass(frozen=True)
class Auditor:
    """Fills in `audit`. It `is_default` unless the user passed corruptions, or an empty list."""

    audit: Findings
    X: Any
    data: Data
    columns: dict[str, Column]
    wanted: Wanted
    is_default: bool
    params: dict[str, Any]
    seed: Seed

    @property
    def verbose(self) -> int | str:
        return self.params.get("verbose", "auto")

    def open_source(self, uses_pretrained: bool) -> Source | None:
        X, params, wanted = self.X, self.params, self.wanted
        idle = [name for name in _OF_BIASED_MODELS if name in params]
        if idle and not self.audit._has_own_corruptions:
            self._note(f"{idle[0]} is not used, as biased_transforms names no corruption.")
        if X is None:
            return None
        phrases = [phrase for family in wanted.phrases for phrase in family]
        looks = self.is_default or phrases or any(key[0] == "concept" for key in wanted.confirmed)
        is_optional = bool(self.columns) and (getattr(X, "ndim", 0) > 4 or is_table(X))
        source = None
        with self._noting_failure(is_optional or not self.is_default):
            source = open_source(
                X,
                self.data,
                self.seed.child("source"),
                _settings_of_pretrained(params) if uses_pretrained else None,
                phrases if looks else None,
                params.get("channel_axis", "auto"),
                self.verbose,
            )
        if isinstance(source, Table) and phrases:
            raise ValueError(
                "concepts are phrases about images or texts, but X is a table, whose columns are "
                "all examined. To single some out, pass them as metadata."
            )
        if source and len(self.data) < _MIN_ROWS:
            self._note(f"No suspects were looked for, as that takes at least {_MIN_ROWS} rows.")
            return None
        return source

    def find_model(self, estimator: Any, y_pred: Any, source: Source | None) -> Predicted | None:
        """Return the user's model, or else a plain one if that does better than guessing."""
        audit, data = self.audit, self.data
        can_be_tested = isinstance(source, Texts | Table)
        model = predict(estimator, y_pred, self.X, data, self.params, wants_proba=can_be_tested)
        if source and model is None and (self.is_default or audit._has_own_corruptions):
            with self._noting_failure(bool(self.columns) or audit._has_own_corruptions):
                what, table, make_table = source.plain_features()
                model = fit_plain_model(table, make_table, data, self.seed.child("plain"))
                audit._plain_model = f"a logistic regression on {what}"
        audit._has_model = model is not None
        if model is None:
            return None
        evidence = Evidence(data, None, 1 - audit.confidence_level, None)
        lowest = evidence.balanced_accuracy(model.codes == data.y).low
        model = replace(model, has_skill=lowest > audit.chance + MARGIN_OVER_CHANCE)
        if model.note:
            self._note(model.note)
        is_useless = model.is_plain and not model.has_skill
        audit._doubts_model = model.is_doubtful or is_useless
        return None if is_useless else model

    def add_suspects(self, source: Source, model: Predicted | None, evidence: Evidence) -> None:
        audit, confirmed = self.audit, self.wanted.confirmed
        links = Links(self.data, model.scores if model else None)
        ranking = Ranking(source, links, self.wanted.keys(source), evidence.risk)
        audit.suspects, audit._unlisted = examine_suspects(
            source, ranking, model, evidence, self.seed.child("tests"), self.verbose
        )
        audit._notes += tuple(source.notes)
        # Any sound model relies on some words or columns, so what the user names sets the scope.
        is_about_columns = bool(self.columns) and (isinstance(source, Table) or not self.is_default)
        for suspect in (*audit.suspects, *audit._unlisted):
            suspect._is_confirmed = suspect._key in confirmed
            is_counted = suspect._is_named or not (is_about_columns or confirmed)
            suspect._is_in_verdict = is_counted and not audit.views
        audit.suspects.sort(key=lambda each: [*confirmed, each._key].index(each._key))
        if sum(each._is_confirmed for each in audit.suspects) < len(set(confirmed)):
            self._note("A suspect that you confirmed is in next to none of these rows, or in all.")
            audit._is_incomplete = True
        elif not (is_about_columns or confirmed or audit.views):
            # A model's skill comes from something, and all of a table or a text is open to a test.
            is_tested = any(each.is_tested for each in audit._unlisted)
            is_unexplained = is_tested and model and model.has_skill and not audit.suspects
            audit._is_incomplete = bool(is_unexplained or not source.is_complete)

    def add_examples(self, source: Source, sides: dict[str, np.ndarray]) -> None:
        """`sides` are the rows' sides of each column of the metadata."""
        audit = self.audit
        audit._examples = source.examples(audit.suspects)
        if isinstance(source, Images):
            _add_pictures(audit, source.rows, self.data)
        elif isinstance(source, Texts):
            audit.words, risk = source.words_of(audit.suspects), 1 - audit.confidence_level
            for name, column in list(audit.columns.items())[:1]:
                has_users_model = audit._has_model and not audit._plain_model
                is_suspect = column.is_relied_on if has_users_model else column.is_available
                if is_suspect and (words := source.words_behind(sides[name], risk)):
                    audit.words, audit._words_follow = words, name

    def _note(self, text: str) -> None:
        self.audit._notes += (text,)

    @contextmanager
    def _noting_failure(self, can_go_on: bool) -> Iterator[None]:
        """The columns and the corruptions can be examined, whatever the rows are."""
        try:
            yield
        except (OSError, TypeError, ValueError) as error:
            if not can_go_on:
                raise
            cause = textwrap.shorten(str(error), 200)
            self._note(f"The audit does without X itself, which cannot be read: {cause}")


def _settings_of_pretrained(params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of `FrozenFeatures` among the user's."""
    names = {"memory", "device", "channel_axis"}
    if params.get("freeze_backbone") and params.get("module") is not None:
        names |= {"module", "image_size", *(name for name in params if name.startswith("module__"))}
    return {name: value for name, value in params.items() if name in names}


def _add_pictures(audit: Findings, images: ImageRows, data: Data) -> None:
    """Show the strongest finding. Of equals, a corruption orders the rows better than a column."""
    views = sorted(audit.views.items(), key=lambda item: -item[1].accuracy.value)
    findings: list[tuple[str, Finding]] = [
        *((f"what is left after {name}", view) for name, view in views),
        *((f"your column {name!r}", column) for name, column in audit.columns.items()),
    ]
    if findings := [each for each in findings if each[1].is_available]:
        name, finding = max(
            findings,
            key=lambda each: (bool(each[1].is_relied_on), len(each[1].contradicting_rows) > 0),
        )
        audit._pictures = choose_pictures(name, finding, images, data)
