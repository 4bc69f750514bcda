"""Find a text model's tokenizer, and make it pad so that a row does not depend on its batch."""

import copy
import os
import re
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from skood.modules._loading.source import Source
from skood.modules._pretrained import from_transformers

_SAMPLE = "The cat  runs, a Café's 42 dogs don't."
# T5's placeholders for its training task, which its tokenizer makes special whatever its files say.
_SENTINEL = re.compile(r"<extra_id_\d+>")


def load_tokenizer(source: Source, config: Any) -> Any:
    """Return a new transformers tokenizer: `module__tokenizer`, or else the model's own."""
    given = source.params.get("tokenizer")
    if given is None or isinstance(given, str | os.PathLike):
        return source.read_preprocessor("tokenizer", _load)
    if not hasattr(type(given), "convert_ids_to_tokens"):
        raise ValueError(
            "module__tokenizer must be a transformers tokenizer, or the name or folder of one. "
            f"Got {given!r:.100}."
        )
    return _copy(given, source.trusted, config)


def with_own_tokens(backend: Any, source: Source, config: Any, texts: np.ndarray) -> Any:
    """Return a tokenizer that reads the tokens that were added to `backend` as those tokens.

    Only the model's markers, such as [SEP], stay special, which is to say that no text spells them.
    """
    size = getattr(config.get_text_config(), "vocab_size", None) or len(backend)
    if backend.vocab_size > size:
        raise ValueError(
            f"The tokenizer has {backend.vocab_size} tokens, but {source.label} knows {size}. Pass "
            "the one that the model was trained with as module__tokenizer."
        )
    markers = backend.encode("a", "a")
    roles = [token for token in backend.special_tokens_map.values() if isinstance(token, str)]
    own = {
        i: token
        for i, token in backend.added_tokens_decoder.items()
        if token.content not in roles
        and not (token.special and (i in markers or _SENTINEL.fullmatch(token.content)))
    }

    def is_spelled(token: Any) -> bool:
        return any(token.content in text for text in texts.flat)

    # Some models come with a special token that they have no embedding for, and never use.
    used = [i for i, each in own.items() if i >= size and (not each.special or is_spelled(each))]
    if unknown := [i for i in (*used, *markers) if i >= size]:
        raise ValueError(
            f"The tokenizer has the added token {backend.convert_ids_to_tokens(unknown[0])!r}, for "
            f"which {source.label} has no embedding. Load the model, call its "
            "resize_token_embeddings(len(tokenizer)), and pass it as module."
        )
    if not backend.is_fast:
        if spelled := next(filter(is_spelled, own.values()), None):
            raise ValueError(
                f"X has the added token {spelled.content!r}, but a tokenizer that is written in "
                "Python reads such tokens only if it reads its special tokens in a text too. Pass "
                "a fast one as module__tokenizer."
            )
        return backend
    if not (freed := [token for i, token in own.items() if token.special and i < size]):
        return backend
    for token in freed:
        token.special = False
    backend.backend_tokenizer.add_tokens(freed)
    names = {token.content for token in freed}
    # transformers 5 renamed the list.
    key = "additional" if hasattr(backend, "additional_special_tokens") else "extra"
    key += "_special_tokens"
    setattr(backend, key, [each for each in getattr(backend, key) if str(each) not in names])
    return _copy(backend, source.trusted, config)


def set_padding(backend: Any, config: Any, is_decoder: bool, label: str) -> None:
    """Give the tokenizer and the model one padding token, and pad where it has no effect."""
    config = config.get_text_config()
    own, size = getattr(config, "pad_token_id", None), getattr(config, "vocab_size", None)
    if backend.pad_token_id is None or (size and backend.pad_token_id >= size):
        # Padding is masked, so any token will do that no text can spell.
        choices = own, backend.eos_token_id, backend.unk_token_id, *backend.all_special_ids
        usable = [i for i in choices if i in backend.all_special_ids and (not size or i < size)]
        if not usable:
            raise ValueError(
                f"The tokenizer of {label} has no special token to pad with. Set its pad_token, "
                "and pass it as module__tokenizer."
            )
        backend.pad_token = backend.convert_ids_to_tokens(usable[0])
    if own is None or is_decoder:
        # A decoder's head reads the last token that is not this one.
        config.pad_token_id = backend.pad_token_id
    # Padding on the left would shift a row's positions, and take the place of its first token.
    # XLNet's positions are relative, and its head reads the last one.
    side = "left" if getattr(config, "summary_type", None) == "last" else "right"
    backend.padding_side = backend.init_kwargs["padding_side"] = side


def _load(location: str, **settings: Any) -> Any:
    # A user's text that spells a special token, such as "[SEP]", stays text.
    auto = from_transformers("AutoTokenizer")
    backend = auto.from_pretrained(location, split_special_tokens=True, **settings)
    if len(backend) <= len(backend.all_special_ids):
        raise ValueError("The tokenizer has no vocabulary.")
    return backend


def _copy(tokenizer: Any, trusted: bool, config: Any) -> Any:
    """Go through files, as a stored model will, so that it cannot read text in another way."""
    tokenizer = copy.deepcopy(tokenizer)  # Even encoding changes its settings.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tokenizer.save_pretrained(folder)
        backend = _load(folder, config=config, trust_remote_code=trusted)
    if backend.encode(_SAMPLE, verbose=False) != tokenizer.encode(_SAMPLE, verbose=False):
        raise ValueError(
            "module__tokenizer gives other tokens once it is saved and loaded again, so it could "
            "not be stored. Make your changes through the arguments of from_pretrained."
        )
    backend.truncation_side = backend.init_kwargs["truncation_side"] = tokenizer.truncation_side
    return backend
