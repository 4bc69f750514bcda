"""Give one input to the networks of one estimator, or of several folds.

That is what `predict` does to a table or an array of images, without a branch on the input. Text
networks take their tokenizer's tensors, in place of skood's batches.
"""

from itertools import chain
from math import nan
from typing import Any

import torch
from torch.nn import functional as F

from skood._estimators.export.tracing import Recorder, plain_copy
from skood._inputs.cells import key_of
from skood._inputs.formats import ImageFormat, InputFormat, MixedTableFormat
from skood._inputs.images.arrays import MAX_USUAL_CHANNELS
from skood._inputs.images.scale import summarise
from skood._inputs.tables.columns import NEW_CATEGORY, Column
from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL, Tokenizer
from skood._utils.torch_private import pin_dtype_in_graph, require_all_in_graph, require_in_graph
from skood.modules import BagOfWords
from skood.modules._encoders import TextNetwork

# transformers takes a limit as high as this for none.
_NO_LIMIT = int(1e30)
_ONE_MODEL = "Calibrate with ensemble=False, or calibrate one fitted model in a FrozenEstimator."


def record_networks(
    recorder: Recorder, estimators: list[Any]
) -> tuple[list[torch.Tensor], dict[str, Any]]:
    """Return the softmax of each network's logits, and the attributes that describe the input."""
    networks = [plain_copy(each.module_) for each in estimators]
    formats = [each.net_.preprocessor.input_format for each in estimators]
    attributes: dict[str, Any] = {}
    if isinstance(networks[0], TextNetwork | BagOfWords):
        attributes["tokenizer"] = _shared_tokenizer(networks)
        inputs = [_text_batch(recorder, networks[0].tokenizer, formats[0].shape[0])] * len(networks)
    else:
        categories = {}
        if isinstance(formats[0], MixedTableFormat):
            names = getattr(estimators[0], "feature_names_in_", formats[0].columns or ())
            attributes["columns"] = names = list(map(str, names))
            categories = _all_categories(formats, names)
            attributes["categories"] = {names[j]: each for j, each in categories.items() if names}
        X = recorder.input("X")
        inputs = [_array_batch(X, form, categories) for form in formats]

    outputs = []
    for estimator, network, (batch, is_refused) in zip(estimators, networks, inputs, strict=True):
        logits = recorder.call(network, batch)
        if not type(network).__module__.startswith("skood."):
            # The user's may give one logit, which is that of the second class against the first.
            logits = logits.reshape(batch.shape[0], -1)
            logits = F.pad(logits, (len(estimator.classes_) - logits.shape[1], 0))
        # A layer might swallow a NaN, and ONNX drops every check.
        outputs.append(logits.softmax(dim=1).masked_fill(is_refused.unsqueeze(1), torch.nan))
    return outputs, attributes


def _array_batch(X: Any, form: Any, categories: dict[int, list]) -> tuple[Any, Any]:
    """Return a network's batch, and the rows that `predict` would refuse for their values."""
    is_image = isinstance(form, ImageFormat)
    batch = _image_batch(X, form) if is_image else _table_batch(X, form, categories)
    is_bad = batch.isinf() if isinstance(form, MixedTableFormat) else ~batch.isfinite()
    return batch, is_bad.flatten(1).any(dim=1)


def _shared_tokenizer(networks: list[TextNetwork | BagOfWords]) -> Any:
    """Return a new transformers tokenizer for all the `networks`."""
    networks[0]._check_can_leave()
    first, *others = (Tokenizer(each.tokenizer.standalone()) for each in networks)
    if any(other.fingerprint != first.fingerprint for other in others):
        raise ValueError(
            "Cannot export the folds' models as one, as their tokenizers or length limits differ. "
            + _ONE_MODEL
        )
    if not networks[0].tokenizer.truncates:
        # The module reads long rows in windows, so `truncation=True` must leave them whole.
        first.backend.model_max_length = first.backend.init_kwargs["model_max_length"] = _NO_LIMIT
    return first.backend


def _text_batch(
    recorder: Recorder, tokenizer: Tokenizer, n_texts: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Take exactly what the tokenizer returns. Return a batch, and which rows are refused."""
    ids, is_token = recorder.input("input_ids"), recorder.input("attention_mask")
    is_typed = "token_type_ids" in tokenizer.backend.model_input_names
    types = recorder.input("token_type_ids") if is_typed else torch.zeros_like(ids)

    # The markers, such as [SEP], tell a row's texts apart. Many models have no token types.
    markers, is_token = torch.tensor(tokenizer.markers(n_texts), dtype=torch.int64), is_token != 0
    is_marker = (ids.unsqueeze(2) == markers).any(dim=2) & is_token
    text = torch.where(is_marker.cumsum(dim=1) > tokenizer.n_leading, SECOND_TEXT, FIRST_TEXT)
    parts = torch.where(is_token, torch.where(is_marker, SPECIAL, text), PADDING)

    checks = {}
    too_long = f"A row has more than {tokenizer.max_length} tokens."
    fits = is_token.sum(dim=1) <= min(tokenizer.max_length, torch.iinfo(torch.int64).max)
    if tokenizer.truncates:
        checks[f"{too_long} Tokenize with truncation=True."] = fits
    elif n_texts == 2 and not tokenizer.marks_second_text:
        checks[
            f"{too_long} It cannot be read in windows, as no special token parts its two texts. "
            "Use predict_proba, or fit with module__max_length to cut such rows."
        ] = fits
    if tokenizer.prompt:
        empty = "A text is empty, so the tokenizer left out the model's prompt. Pass ' ' for it."
        are_there = [(parts == each).any(dim=1) for each in (FIRST_TEXT, SECOND_TEXT)[:n_texts]]
        checks[empty] = torch.stack(are_there).all(dim=0)
    takes = "one text" if n_texts == 1 else "a pair of texts"
    checks[
        f"A row lacks the special tokens of {takes}, or has others. Give this module's tokenizer "
        f"{takes} for each row, as in training."
    ] = is_marker.sum(dim=1) == len(markers)
    for message, is_right in checks.items():
        require_all_in_graph(is_right, message)
    return torch.stack([ids, types, parts], dim=1), ~torch.stack([*checks.values()]).all(dim=0)


def _all_categories(formats: list[MixedTableFormat], names: list[str]) -> dict[int, list]:
    """Return the categories that any fold saw, by the position of their column."""
    categories = {}
    encodings = map(_columns_of, formats if any(each.encoding for each in formats) else ())
    for j, columns in enumerate(zip(*encodings, strict=True)):
        lists = [column.categories for column in columns if column.categories is not None]
        if 0 < len(lists) < len(columns):
            raise ValueError(
                f"Cannot export the folds' models as one, as only some of them read the column "
                f"{names[j] if names else j!r} as categories. {_ONE_MODEL}"
            )
        if lists:
            categories[j] = sorted(dict.fromkeys(chain(*lists)), key=str)
    return categories


def _table_batch(X: torch.Tensor, form: InputFormat, categories: dict[int, list]) -> torch.Tensor:
    """Turn rows of any real dtype, with positions in `categories`, into a network's batch."""
    _require_shape(X, form.shape)
    if not isinstance(form, MixedTableFormat):
        return _as_floats(X)
    columns = _columns_of(form)
    if any(origins := [column.origin for column in columns]):
        # Dates and large numbers are counted from there while their last digits are intact.
        X = X - torch.tensor(origins, dtype=torch.float64)
    codes = [_codes(c, categories[j]) if j in categories else [] for j, c in enumerate(columns)]
    X = _recoded(_as_floats(X), codes)
    if not form.is_sparse:
        return X
    # Every cell is listed with its column, as `SparseRows` list the filled ones.
    return torch.stack([torch.zeros_like(X) + torch.arange(len(columns)), X.nan_to_num()], dim=1)


def _require_shape(X: torch.Tensor, shape: tuple[int, ...]) -> None:
    message = f"X must have shape (n, {', '.join(map(str, shape))}), as the training rows had."
    require_in_graph(X.shape[1:] == tuple(map(int, shape)), message)


def _as_floats(X: torch.Tensor) -> torch.Tensor:
    require_in_graph(torch.sym_not(X.is_complex()), "X is complex. Pass real numbers.")
    pin_dtype_in_graph(X)
    # A copy, since a user's module may work in place.
    return X.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def _columns_of(form: MixedTableFormat) -> list[Column]:
    return form.encoding or [Column()] * form.shape[0]


def _recoded(X: torch.Tensor, codes: list[list]) -> torch.Tensor:
    """Replace each position in a column's list of `codes` with the code that is there."""
    if all(each == list(range(len(each))) for each in codes):
        return X
    sizes = torch.tensor(list(map(len, codes)))
    is_listed = (X >= 0) & (sizes > X)
    places = torch.where(is_listed, X.long() + (sizes.cumsum(0) - sizes), 0)
    return torch.where(is_listed, torch.tensor([*chain(*codes)], dtype=torch.float32)[places], X)


def _codes(column: Column, listed: list) -> list[Any]:
    """Return what the network knows each of the `listed` categories as."""
    own = {v: nan if column.is_blank(v) else j for j, v in enumerate(column.categories or ())}
    # Folds may differ in which spelling of a category is the commonest.
    by_key = {key_of(value): code for value, code in own.items()}
    return [own.get(value, by_key.get(key_of(value), NEW_CATEGORY)) for value in listed]


def _image_batch(X: torch.Tensor, form: ImageFormat) -> torch.Tensor:
    """Turn images in the training layout into the network's float32 (n, c, h, w)."""
    is_uint8, shape = X.dtype == torch.uint8, tuple(map(int, form.shape))
    pixels = _as_floats(_channels_first(X, form, shape))
    is_right = _check_scale(X, pixels / 255**is_uint8, form)
    if form.resizes:
        pixels = F.interpolate(pixels, shape[1:], mode="bilinear", antialias=True)
        pixels = pixels.lerp(pixels.round(), 1.0 * is_uint8).expand(-1, *shape)
    # ONNX drops the check, and keeps the NaN.
    pixels = pixels.masked_fill(~is_right.reshape(-1, 1, 1, 1), torch.nan)
    return (pixels / 255**is_uint8).contiguous()


def _channels_first(X: torch.Tensor, form: ImageFormat, shape: tuple[int, ...]) -> torch.Tensor:
    axis = form.channel_axis
    if not form.resizes:
        _require_shape(X, shape)
        return X.movedim(axis, 1) if axis else X.unsqueeze(1)

    channels, _, width = shape
    layouts = {1: f"(n, {channels}, h, w)", 3: f"(n, h, w, {channels})"}
    expected = layouts[axis] if axis else f"{layouts[3]} or {layouts[1]}"
    message = f"X must be a batch of images of shape {expected}, as in training."

    def are_channels(size: int) -> bool:
        return (size == 3) | (size == 1) if channels == 3 else size == channels

    if axis:
        require_in_graph(X.dim() == 4, message)
        require_in_graph(are_channels(X.shape[axis]), message)
        return X.movedim(axis, 1)

    # The model was fitted on files, a Dataset or (n, h, w), and its format does not say which.
    has_axis = X.dim() == 4
    require_in_graph(has_axis | ((X.dim() == 3) & (channels == 1)), message)
    if width > MAX_USUAL_CHANNELS:
        # One colour image would pass for a batch of narrow grey ones.
        require_in_graph(has_axis | (X.shape[2] > MAX_USUAL_CHANNELS), message)
    X = X.unsqueeze(-1).flatten(3)
    is_first, is_last = has_axis & are_channels(X.shape[1]), are_channels(X.shape[3])
    require_in_graph(is_first | is_last, message)
    require_in_graph(
        torch.sym_not(is_first & is_last),
        f"{message} Here it could be either. Resize it, or fit with channel_axis set.",
    )
    return X.movedim(1 + 2 * is_last, 1)


def _check_scale(X: torch.Tensor, pixels: torch.Tensor, form: ImageFormat) -> torch.Tensor:
    """Refuse what `predict` does: uint8 is divided by 255, and nothing else is."""
    if form.pixels == "other":
        require_in_graph(
            X.dtype != torch.uint8,
            "X is uint8, which is divided by 255, but the training images were not. Convert X "
            "to their dtype and range.",
        )
    is_right = ~form.scale.strays(pixels)
    if form.pixels == "uint8":
        is_right = is_right & (X.is_floating_point() | (X.dtype == torch.uint8))
    if form.scale.shares:
        is_right = is_right & ~form.scale.is_smaller(summarise(pixels))
    require_all_in_graph(
        is_right,
        f"X is not on the scale of the training images, whose pixels were {form.scale}. "
        "Prepare both in the same way.",
    )
    return is_right
