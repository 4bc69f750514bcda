"""A text network that takes its tokenizer's tensors, in place of skood's batches."""

import torch
from torch import nn

from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL
from skood._utils.torch_private import require_all_in_graph
from skood.modules._encoders import FrozenPairNetwork, TextNetwork


def text_classifier(network: TextNetwork, n_texts: int) -> nn.Module:
    """Return a module whose arguments are exactly what the tokenizer returns."""
    has_types = "token_type_ids" in network.tokenizer.backend.model_input_names
    return (TypedTextClassifier if has_types else TextClassifier)(network, n_texts)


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
        self.n_leading = network.tokenizer.n_leading

        markers = torch.tensor(network.tokenizer.markers(n_texts), dtype=torch.int64)
        self.register_buffer("markers", markers)
        if isinstance(network, FrozenPairNetwork):
            network._check_texts_are_marked("export")

    def _probabilities(
        self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor
    ) -> torch.Tensor:
        is_token = mask != 0
        parts = self._parts(ids, is_token)
        require_all_in_graph(
            is_token.sum(dim=1) <= self.max_length,
            f"A row has more than {self.max_length} tokens. Tokenize with truncation=True.",
        )
        require_all_in_graph(
            (parts == SPECIAL).sum(dim=1) == len(self.markers),
            f"A row lacks the special tokens of {self.takes}, or has others. Give this module's "
            f"tokenizer {self.takes} for each row, as in training.",
        )
        return self.network(torch.stack([ids, types, parts], dim=1)).softmax(dim=1)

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
