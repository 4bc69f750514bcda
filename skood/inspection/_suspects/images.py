"""Candidates in images: plain measurements, what the files say of themselves, and concepts."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

from skood._evaluation.folds import draw_evenly
from skood._inputs.data import Data
from skood._inputs.formats import ImageFormat
from skood._inputs.images.rows import FileImages, ImageRows, SourceImages
from skood._inputs.images.sources import ImageFiles, ImageSource, image_source
from skood._inputs.images.tags import tags_of
from skood._inputs.kinds import kind_of
from skood._utils.messages import progress_bar
from skood._utils.reports import Block, listed
from skood._utils.seeding import Seed
from skood.inspection._findings import Suspect
from skood.inspection._metadata import read_column
from skood.inspection._plot import pictures_of_suspects
from skood.inspection._suspects.candidates import (
    Above,
    Candidate,
    Links,
    Source,
    natural_cut,
    of_column,
    of_numbers,
)
from skood.inspection._suspects.concepts import Concept, ZeroShot
from skood.inspection._suspects.features import ConceptValues, Features
from skood.inspection._suspects.measurements import (
    MEASUREMENTS,
    OF_COLOUR,
    MeasuredValues,
    measure,
)
from skood.modules._photos import PHOTO_BACKBONE, is_photo, size_in_patches

_MEASURED_SIDE, _N_PIXELS = 128, 1024
# On smaller images, the backbone's features lose much of what the zero-shot model sees.
_LEAST_SIDE_FOR_BACKBONE = 98
_N_LABELLED = 320
# The share of a concept's variance that the features must explain, in images left out.
_LEAST_SPREAD = 0.25
_BETTER_CUT = 1.1
# For each image that has a concept, so many may. The scores of the rest are about other things.
_MAY_HAVE = 2.5
_LEAST_RELIABILITY = 2 / 3
_PENALTIES = np.logspace(0, 4, 9)
_SIZES = {
    "the size of the image": ("the image is small", "the image is large"),
    "the shape of the image": ("the image is narrow", "the image is wide"),
}


@dataclass(frozen=True)
class OfFile:
    """A tag of each file, or one of `_SIZES` as a logarithm."""

    name: str
    channel_axis: int | str

    def __call__(self, X: Any) -> np.ndarray:
        source = image_source(X, self.channel_axis, "X") if kind_of(X) == "images" else None
        if source and self.name in _SIZES and not source.runs_users_code:
            return _sizes(source)[self.name]
        if not isinstance(source, ImageFiles):
            raise ValueError(
                f"The suspect {self.name!r} is read from files. Pass their paths as X."
            )
        return np.array([tags_of(path).get(self.name, "absent") for path in source.items])


def _as_thing(candidate: Candidate, values: np.ndarray) -> Candidate:
    """A corner or an edge that clearly either stands out or does not has a mark."""
    if not isinstance(candidate.measure, Above):
        return replace(candidate, reliability=_reliability(values))
    if not candidate.name.endswith((" corner", " edge")):
        return candidate
    name = f"a mark at {candidate.name}".replace("at the area near", "near")
    return replace(candidate, name=name)


def _reliability(scores: np.ndarray) -> float:
    """A thing is there or not, so what varies on each side of a cut is the error of its scores."""
    return max(natural_cut(scores)[1], _LEAST_RELIABILITY)


def _sizes(source: ImageSource) -> dict[str, np.ndarray]:
    height, width = np.log(source.survey()[0]).T
    return dict(zip(_SIZES, (height + width, width - height), strict=True))


class Images(Source):
    """Pretrained models run only with `settings`, and the zero-shot one only with `concepts`.

    Those are the user's own, and may be an empty list.
    """

    alike, joins_side_effects = 0.5, True

    def __init__(
        self,
        X: Any,
        rows: ImageRows,
        found: ImageFormat,
        data: Data,
        settings: dict[str, Any] | None,
        concepts: Sequence[str] | None,
        seed: Seed,
        verbose: int | str,
    ) -> None:
        super().__init__()
        self.X, self.rows, self.format, self.data = X, rows, found, data
        self.concepts, self.seed, self.verbose = concepts, seed, verbose
        channels, *sides = rows.shape
        shrink = min(1, _MEASURED_SIDE / max(sides))
        self.small = rows.with_shape((channels, *(math.ceil(shrink * side) for side in sides)))
        self.features = None
        if settings is not None and (concepts or "module" in settings or is_photo(rows, found)):
            size = size_in_patches(sides, _LEAST_SIDE_FOR_BACKBONE)
            defaults = (
                {} if "module" in settings else {"module": PHOTO_BACKBONE, "image_size": size}
            )
            self.features = Features(defaults | settings, verbose)

    @cached_property
    def table(self) -> np.ndarray | None:
        """The features, unless the default network cannot be had."""
        try:
            return self.features(self.X) if self.features else None
        except (ImportError, OSError, ValueError) as error:
            assert self.features is not None
            self._do_without(error, self.features.params["module"] != PHOTO_BACKBONE)
            return None

    def plain_features(self) -> tuple[str, Any, None]:
        if self.table is None or self.features is None:
            what, table = "the pixels", self.small.summaries(_N_PIXELS).numpy()
            return what, table, None
        module = self.features.params["module"]
        what = f"the features of {module if isinstance(module, str) else 'your module'}"
        return what, self.table / (self.table.std(axis=0) + 1e-6), None

    def candidates(self, links: Links, named: Sequence[tuple]) -> list[Candidate]:
        found = [*self._measured(links), *self._of_files(links)]
        if self.concepts is not None and self.table is not None:
            found += self._of_concepts(links, [key[1] for key in named if key[0] == "concept"])
        own = {*named, *(("concept", each) for each in self.concepts or ())}
        return [replace(each, is_named=each.key in own) for each in found]

    def examples(self, suspects: list[Suspect]) -> Block | None:
        return pictures_of_suspects(suspects, self.rows, self.data) if suspects else None

    def _measured(self, links: Links) -> list[Candidate]:
        known = MEASUREMENTS | (OF_COLOUR if self.rows.shape[0] > 1 else {})
        with progress_bar("Measuring images", len(self.rows), "image", self.verbose) as bar:
            columns = measure(self.small, list(known), bar.update)
        form = replace(self.format, shape=self.small.shape, resizes=True)
        found: list[Candidate] = []
        for (name, how), values in zip(known.items(), columns, strict=True):
            fields = self._fields(name, "measurement", MeasuredValues(name, form))
            fields["merit"] = how.merit
            if how.subjects:
                own = of_numbers(values, links, subjects=how.subjects, **fields)
                found += [_as_thing(each, values) for each in own] if how.is_of_a_thing else own
            else:
                found += of_column(read_column(values, name), name, links, self.data, **fields)
        return found

    def _of_files(self, links: Links) -> list[Candidate]:
        if not isinstance(self.rows, SourceImages) or self.rows.runs_users_code:
            return []
        source, found = self.rows.source, []
        # The rows may be only some of the source's.
        source = type(source)([source.items[i] for i in self.rows.index], source.channel_axis, "X")
        for name, values in (_sizes(source) if self.rows.sizes_differ else {}).items():
            fields = self._fields(name, "measurement", OfFile(name, source.channel_axis))
            found += of_numbers(values, links, subjects=_SIZES[name], **fields)
        tags = list(map(tags_of, source.items)) if isinstance(source, ImageFiles) else []
        for tag in dict.fromkeys(name for each in tags for name in each):
            column = read_column(np.array([each.get(tag, "absent") for each in tags]), tag)
            fields = self._fields(f"the files' tag {tag}", "tag", OfFile(tag, source.channel_axis))
            # A tag is certain, and says what caused a difference in the pixels.
            merit = 1.5 if tag in ("format", "JPEG quantization") else 2
            found += of_column(column, tag, links, self.data, merit=merit, **fields)
        return found

    def _of_concepts(self, links: Links, named: list[str]) -> list[Candidate]:
        assert self.features is not None
        own = list(self.concepts or ())
        sample = draw_evenly(self.data.y, _N_LABELLED, self.seed.numpy())
        is_unit = self.format.pixels == "unit" and not isinstance(self.rows, FileImages)
        try:
            model = ZeroShot(self.rows, is_unit, sample, self.features.params, self.verbose)
            concepts = list(model.concepts(own, named))
        except (ImportError, OSError, ValueError) as error:
            self._do_without(error, False)
            return []
        if absent := [repr(each) for each in own if each not in {c.name for c in concepts}]:
            self.notes.append(
                f"The zero-shot model saw {listed(absent)} in hardly any of {len(sample)} sampled "
                "images, or in all of them. Other words may do better."
            )
        found = [self._spread(each, sample, links, each.name in named) for each in concepts]
        for concept, candidate in zip(concepts, found, strict=True):
            if candidate is None and concept.name in own:
                self.notes.append(f"The features do not show {concept.name!r}, so it is left out.")
        return list(filter(None, found))

    def _spread(
        self, concept: Concept, sample: np.ndarray, links: Links, is_named: bool
    ) -> Candidate | None:
        """Learn from the sample to read a concept from the features."""
        assert self.features is not None
        assert self.table is not None
        name, subjects, scores, has, is_sure = concept
        scale = self.table.std(axis=0) + 1e-6
        ridge = RidgeCV(_PENALTIES).fit(self.table[sample] / scale, scores)
        if -ridge.best_score_ >= (1 - _LEAST_SPREAD) * scores.var() and not is_named:
            return None
        weights = (ridge.coef_ / scale).astype(np.float32)
        amount = self.table @ weights
        # A faint thing is in more images than those where it is sure.
        cuts = [float(np.quantile(amount[sample], 1 - has.mean())), natural_cut(amount[sample])[0]]
        sides = [(amount > each).astype(np.int8) for each in cuts]
        ties = abs(links.of_sides(sides).with_label)
        best = int(ties[1] > _BETTER_CUT * ties[0] or not has.any())
        if not np.ptp(side := sides[best]):
            return None
        # Where the model is unsure, a yes or no would leave much of the shortcut uncancelled.
        floor = np.quantile(amount[sample], max(0, 1 - _MAY_HAVE * side[sample].mean()))
        values = ConceptValues(self.features, weights, float(floor))
        fields = self._fields(name, "concept", Above(values, cuts[best]) if is_sure else values)
        fields["merit"] = 1.5 if is_sure else 1.25
        fields["reliability"] = 1 if is_sure else _reliability(scores)
        return Candidate(side=side, subjects=subjects, amount=amount, freedom=2, **fields)

    def _do_without(self, error: Exception, was_asked_for: bool) -> None:
        if was_asked_for or self.concepts:
            raise error
        cause = textwrap.shorten(str(error), 300)
        self.notes.append(f"No concept was looked for, as a pretrained model failed: {cause}")

    @staticmethod
    def _fields(name: str, kind: str, measure: Any) -> dict[str, Any]:
        return {"name": name, "kind": kind, "key": (kind, name), "measure": measure}
