"""A text network that takes its tokenizer's tensors, in place of skood's batches."""

import torch
from torch import nn

from skood._estimators.export.tracing import without_skood
from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL
from skood._utils.torch_private import require_all_in_graph
from skood.modules._encoders import TextNetwork

# transformers takes a limit as high as this for none.
_NO_LIMIT = int(1e30)


def text_classifier(network: TextNetwork, n_texts: int) -> nn.Module:
    """Return a module whose arguments are exactly what the tokenizer returns.

    `network` is taken apart, and its tokenizer's `backend` becomes the one to export.
    """
    tokenizer = network.tokenizer
    backend = tokenizer.standalone()
    if not tokenizer.truncates:
        # The module reads long rows in windows, so `truncation=True` must leave them whole.
        backend.model_max_length = backend.init_kwargs["model_max_length"] = _NO_LIMIT
    kind = TypedTextClassifier if "token_type_ids" in backend.model_input_names else TextClassifier
    classifier = without_skood(kind(network, n_texts))
    tokenizer.backend = backend
    return classifier


class _FromTokens(nn.Module):
    """Tells a row's texts apart by the markers, such as [SEP], that the tokenizer puts around them.

    Token types would not do, as many models have none.
    """

    markers: torch.Tensor

    def __init__(self, network: TextNetwork, n_texts: int) -> None:
        super().__init__()
        self.network = network
        self.takes = "one text" if n_texts == 1 else "a pair of texts"
        self.max_length = network.tokenizer.max_length
        self.if_too_long = None
        if network.tokenizer.truncates:
            self.if_too_long = "Tokenize with truncation=True."
        elif n_texts == 2 and not network.tokenizer.marks_second_text:
            self.if_too_long = (
                "It cannot be read in windows, as no special token parts its two texts. Use "
                "predict_proba, or fit with module__max_length to cut such rows."
            )
        self.prompted = (FIRST_TEXT, SECOND_TEXT)[:n_texts] if network.tokenizer.prompt else ()
        self.n_leading = network.tokenizer.n_leading

        markers = torch.tensor(network.tokenizer.markers(n_texts), dtype=torch.int64)
        self.register_buffer("markers", markers)
        network._check_can_leave()

    def _probabilities(
        self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor
    ) -> torch.Tensor:
        is_token = mask != 0
        parts = self._parts(ids, is_token)
        lacks_markers = (
            f"A row lacks the special tokens of {self.takes}, or has others. Give this module's "
            f"tokenizer {self.takes} for each row, as in training."
        )
        checks = {}
        if self.if_too_long:
            too_long = f"A row has more than {self.max_length} tokens. {self.if_too_long}"
            checks[too_long] = is_token.sum(dim=1) <= self.max_length
        if self.prompted:
            empty = (
                "A text is empty, so the tokenizer left out the model's prompt. Pass ' ' for it."
            )
            checks[empty] = torch.stack([(parts == each).any(1) for each in self.prompted]).all(0)
        checks[lacks_markers] = (parts == SPECIAL).sum(dim=1) == len(self.markers)
        for message, is_right in checks.items():
            require_all_in_graph(is_right, message)
        probabilities = self.network(torch.stack([ids, types, parts], dim=1)).softmax(dim=1)
        # ONNX drops the checks, and keeps the NaN.
        return probabilities.masked_fill(
            ~torch.stack([*checks.values()]).all(0)[:, None], torch.nan
        )

    def _parts(self, ids: torch.Tensor, is_token: torch.Tensor) -> torch.Tensor:
        is_marker = (ids.unsqueeze(2) == self.markers).any(dim=2) & is_token
        text = torch.where(is_marker.cumsum(dim=1) > self.n_leading, SECOND_TEXT, FIRST_TEXT)
        return torch.where(is_token, torch.where(is_marker, SPECIAL, text), PADDING)


class TextClassifier(_FromTokens):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self._probabilities(input_ids, attention_mask, torch.zeros_like(input_ids))


class TypedTextClassifier(_FromTokens):
    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self._probabilities(input_ids, attention_mask, token_type_ids)
