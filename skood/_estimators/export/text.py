"""Text networks that take their tokenizer's tensors, in place of skood's batches."""

from typing import Any

import torch

from skood._estimators.export.tables import ONE_MODEL
from skood._estimators.export.tracing import Recorder
from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL, Tokenizer
from skood._utils.torch_private import require_all_in_graph
from skood.modules._encoders import TextNetwork

# transformers takes a limit as high as this for none.
_NO_LIMIT = int(1e30)


def shared_tokenizer(networks: list[TextNetwork]) -> Any:
    """Return a new transformers tokenizer for all the `networks`."""
    networks[0]._check_can_leave()
    first, *others = (Tokenizer(each.tokenizer.standalone()) for each in networks)
    if any(other.fingerprint != first.fingerprint for other in others):
        raise ValueError(
            "Cannot export the folds' models as one, as their tokenizers or length limits differ. "
            + ONE_MODEL
        )
    if not networks[0].tokenizer.truncates:
        # The module reads long rows in windows, so `truncation=True` must leave them whole.
        first.backend.model_max_length = first.backend.init_kwargs["model_max_length"] = _NO_LIMIT
    return first.backend


def text_batch(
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
    fits = is_token.sum(dim=1) <= tokenizer.max_length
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
