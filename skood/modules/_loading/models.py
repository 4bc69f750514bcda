"""The Hugging Face model that `module` is or names, read once for a fit of images or of text."""

import copy
import math
import os
import posixpath
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from skood._inputs.containers import spread
from skood._inputs.images.arrays import Pixels
from skood._inputs.images.rows import FileImages, ImageRows
from skood._inputs.images.scale import Scale
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood._inputs.text.tokens import Tokenizer
from skood._utils.device import CPU
from skood._utils.messages import warn_caller
from skood._utils.seeding import Seed, forked_rng
from skood.corruptions._words import pattern_of, read_phrases
from skood.modules._adapters import adapters_in
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._image_processor import measure_processor
from skood.modules._loading.loaded import LoadedModel, is_loaded_model
from skood.modules._loading.sentence import SentenceFiles
from skood.modules._loading.source import NamedModel, Source
from skood.modules._loading.tokenizing import load_tokenizer, set_padding, with_own_tokens
from skood.modules._pretrained import (
    ImageNetwork,
    PooledImageNetwork,
    PretrainedNetwork,
    from_transformers,
    quiet_transformers,
)

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The `module__*` parameters that say where any model's files are to be had.
FETCHING_PARAMS = ("cache_dir", "local_files_only")

# Other backbones have no pooled output, or one that their checkpoints leave untrained.
_POOLED_TYPES = ("dinov3_vit", "dinov3_convnext", "clip_vision_model", "siglip_vision_model")
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_TWELVE_OF_SIXTEEN_BITS = 1 / 16
# Larger files are as a camera or a scanner wrote them. Nobody chose their size for a network.
_MOST_PIXELS_OF_FILE = 512 * 512
_NO_LIMIT, _USUAL_LIMIT = 10**6, 512


class Pretrained:
    """Each network is a copy of `network`, with `new_layers` drawn anew."""

    def __init__(self, label: str, network: PretrainedNetwork, new_layers: list) -> None:
        self.label, self.network, self.new_layers = label, network, new_layers
        self.model, self.tower = network.model, _tower_of(network.model.config)

    @cached_property
    def trains(self) -> Literal["weights", "adapters", "head"]:
        """The most delicate part that trains, which bounds the learning rate."""
        adapters = [adapter for _, adapter in adapters_in(self.model)]
        plain = {p for adapter in adapters for p in adapter.get_base_layer().parameters()}
        added = {p for adapter in adapters for p in adapter.parameters()} - plain
        # Beside adapters, it is usual to train biases and norms at their rate. A pooler may be new.
        if any(
            p.requires_grad and p.ndim > 1 and p not in added and "pooler" not in name
            for name, p in self.model.base_model.named_parameters()
            if not name.startswith("classifier")
        ):
            return "weights"
        return "adapters" if any(p.requires_grad for p in added) else "head"

    def build(self) -> PretrainedNetwork:
        tokenizer = getattr(self.network, "tokenizer", None)  # It is large, and never changes.
        network, layers = copy.deepcopy((self.network, self.new_layers), {id(tokenizer): tokenizer})
        for layer in layers:
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        return network

    def build_for_features(self) -> PretrainedNetwork:
        """Return a new network whose last layer takes the features that a frozen fit uses."""
        return self.build()

    @property
    def fingerprint(self) -> tuple:
        tensors = dict(self.network.state_dict())
        trainable = [name for name, p in self.model.named_parameters() if p.requires_grad]
        # An adapter's scale and dropout are in neither the configuration nor the tensors.
        adapters = dict(adapters_in(self.model))
        return self.network._describe(), tensors, trainable, len(self.new_layers), adapters


def _tower_of(config: Any) -> Any:
    """Return the configuration of the network itself, which CLIP and its like nest."""
    return getattr(config, "vision_config", config)


def find_pretrained(
    module: Any, params: dict[str, Any], rows: Rows, classes: np.ndarray, is_frozen: bool
) -> Pretrained | None:
    """Read `module`, or return None if it is a plain torch module or the default one."""
    is_name = isinstance(module, str | os.PathLike)
    is_pretrained = is_name or is_loaded_model(module)
    if isinstance(rows, TextRows):
        if not (is_pretrained or module is None):
            raise ValueError(
                "X holds text, so module must be None, BagOfWords, the name or folder of a Hugging "
                "Face encoder, or a loaded model of one of transformers' own classes, with or "
                "without peft. For a torch module, put a vectorizer before the estimator in a "
                "Pipeline."
            )
        if module is None and _are_categories(rows.texts):
            raise ValueError(
                "X must hold numbers or text, but its strings look like a few categories. Encode "
                "them first, for example with a OneHotEncoder in a Pipeline. If they are text, set "
                f"module='{DEFAULT_ENCODER}'."
            )
        module = DEFAULT_ENCODER if module is None else module
    elif not is_pretrained:
        return None
    elif not isinstance(rows, ImageRows):
        shown = f"'{module}'" if is_name else f"{type(module).__name__}(...)"
        raise ValueError(f"module={shown} is for images or text, but X is a table.")

    kind = LoadedModel if is_loaded_model(module) else NamedModel
    source = kind(module, params, "text" if isinstance(rows, TextRows) else "images", is_frozen)
    # Layers that the files lack, such as a pooler, are the same in every fit.
    with quiet_transformers(), Seed(0).seeding_torch(CPU):
        try:
            if isinstance(rows, TextRows):
                return PretrainedText(source, classes, rows.texts)
            return PretrainedImages(source, classes)
        except ImportError as error:
            # transformers' own message names the package, but not the model that needs it.
            cause = " ".join(str(error).split())
            raise ImportError(
                f"{source.label} needs a package that skood does not install. {cause}"
            ) from error


def tokenizer_for_bag(params: dict[str, Any], rows: Rows) -> Tokenizer:
    """Return the tokenizer of `BagOfWords`, whose `module__*` parameters are `params`."""
    if not isinstance(rows, TextRows):
        raise ValueError("module=BagOfWords is for text, but X holds none.")
    known = ("tokenizer", "hidden_words", *FETCHING_PARAMS)
    if others := [name for name in params if name not in known]:
        raise ValueError(f"BagOfWords takes no module__{others[0]}. It takes {', '.join(known)}.")
    hidden = read_phrases(params.get("hidden_words", ()), "module__hidden_words")
    with quiet_transformers():
        backend = load_tokenizer(NamedModel(DEFAULT_ENCODER, params, "text", False), None)
    if hidden and not backend.is_fast:
        raise ValueError("module__hidden_words needs a fast tokenizer as module__tokenizer.")
    set_padding(backend, from_transformers("PretrainedConfig")(), False, "BagOfWords")
    return Tokenizer(
        backend, True, truncates=False, n_texts=rows.shape[0], deletes=pattern_of(hidden)
    )


def _are_categories(texts: np.ndarray) -> bool:
    distinct = set(texts.flat)
    return 10 * len(distinct) <= len(texts) and all(len(text.split()) < 2 for text in distinct)


class PretrainedImages(Pretrained):
    """An image model, with the pixels and the sizes that it takes."""

    network: ImageNetwork

    def __init__(self, source: Source, classes: np.ndarray) -> None:
        config = source.config_for(classes)
        if config.model_type.startswith("siglip2"):
            raise source.unsuitable(
                config,
                "it is a NaFlex variant of SigLIP2, which takes sequences of patches in place of "
                "images. Use one of a fixed size, such as 'google/siglip2-base-patch16-224'.",
            )
        kind = PooledImageNetwork if config.model_type in _POOLED_TYPES else ImageNetwork
        model, heads = source.read_model(kind.auto_class, config)
        processor = _find_processor(source, config)
        matrix, offset, self.own_size = measure_processor(processor, _tower_of(config))
        network = kind(model, source.trusted, matrix, offset, self.own_size)
        super().__init__(source.label, network, [network.head] if kind != ImageNetwork else heads)

    def adapt_to(self, rows: ImageRows, kind: Pixels, scale: Scale) -> Scale:
        """Check the training images, and return the scale that later ones are held to.

        The model's own normalisation expects pixels from 0 to 1, and none before it.
        """
        if rows.shape[0] not in (1, channels := len(self.network.offset)):
            raise ValueError(
                f"{self.label} takes images with {channels} channels, or grey ones, but "
                f"those in X have {rows.shape[0]}."
            )
        if not scale.is_unit:
            raise ValueError(
                f"{self.label} normalises pixels itself, and expects uint8 or floats from 0 to 1, "
                f"but those of X are on another scale, {scale}. Bring them to that range, and "
                "leave out any normalisation of your own. A DICOM file of CT or MR needs a window."
            )
        peaks = (float(rows.batch(position[None]).max()) for position in spread(len(rows)))
        if kind == "uint8" or any(peak > _TWELVE_OF_SIXTEEN_BITS for peak in peaks):
            return scale
        if not (kind == "unit" and isinstance(rows, FileImages)):
            warn_caller(
                f"The images are almost black to {self.label}. If you have divided them by 255 "
                "twice, or divided 12-bit data by 65535, bring their white to 1."
            )
            return scale
        # Cameras and converters put 12 bits in files that declare 16.
        self.network.matrix /= _TWELVE_OF_SIXTEEN_BITS
        return Scale.around(0, _TWELVE_OF_SIXTEEN_BITS, reach=_TWELVE_OF_SIXTEEN_BITS)

    def size_for(self, rows: ImageRows, asked: tuple[int, int] | None) -> tuple[int, int] | None:
        """Return the size to bring the images to, or None if they can keep theirs."""
        if asked and not self._takes(asked):
            raise ValueError(
                f"{self.label} cannot take images of {asked[0]} x {asked[1]}. Leave "
                f"image_size at 'auto', for its own {self.own_size[0]} x {self.own_size[1]}."
            )
        # A model that cuts patches drops whatever is left over.
        patch = np.max(getattr(self.tower, "patch_size", None) or 1)
        is_whole = not any(side % patch for side in rows.shape[1:])
        limit = max(_MOST_PIXELS_OF_FILE, math.prod(self.own_size))
        is_huge = isinstance(rows, FileImages) and math.prod(rows.shape[1:]) > limit
        may_stay = is_whole and not (is_huge or rows.sizes_differ)
        is_settled = asked or (may_stay and self._takes(rows.shape[1:]))
        size = asked if is_settled else self.own_size
        self.network.size = tuple(map(int, size or rows.shape[1:]))
        return size

    def _takes(self, size: tuple[int, ...]) -> bool:
        if size == self.own_size:
            return True
        try:
            with torch.no_grad(), forked_rng():
                # Swin adapts its windows for good to an image that is too small.
                copy.deepcopy(self.network).eval()(torch.zeros(1, 1, *size))
        except (RuntimeError, ValueError, AssertionError):
            return False
        return True


def _find_processor(source: Source, config: Any) -> Any:
    given = source.params.get("image_processor")
    if given is None or isinstance(given, str | os.PathLike):
        return source.read_preprocessor("image_processor", partial(_load_processor, config))
    processor = getattr(given, "image_processor", given)  # CLIP's holds a tokenizer too.
    if not hasattr(type(processor), "preprocess"):
        raise ValueError(
            "module__image_processor must be a transformers image processor, or the name or "
            f"folder of one. Got {given!r:.100}."
        )
    return processor


def _load_processor(config: Any, location: str, **hub: Any) -> Any:
    import transformers as t

    if config.model_type.startswith("dinov3"):
        # Its own processor needs torchvision, to do what ViT's does with the same settings.
        settings, _ = t.ImageProcessingMixin.get_image_processor_dict(location, **hub)
        if settings.get("image_processor_type", "").startswith("DINOv3"):
            # transformers 5.4 renamed the one that needs no torchvision.
            vit = getattr(t, "ViTImageProcessorPil", None) or t.ViTImageProcessor
            return vit.from_dict(_IMAGENET | settings)
    return t.AutoImageProcessor.from_pretrained(location, **hub)


class PretrainedText(Pretrained):
    """A text model, with its tokenizer, its head, and the length that it takes."""

    def __init__(self, source: Source, classes: np.ndarray, texts: np.ndarray) -> None:
        files, n_texts = SentenceFiles.read(source), texts.shape[1]
        if path := files.encoder.path:
            source.hub["subfolder"] = posixpath.join(source.hub.get("subfolder", ""), path)
        model, heads = source.read_model(TextNetwork.auto_class, source.config_for(classes))
        # A model with a head has been trained since, to read texts in its own way.
        self.has_head = source.has_head
        self.files = files = SentenceFiles(source.label) if self.has_head else files

        backend = load_tokenizer(source, model.config)
        set_padding(backend, model.config, _is_decoder(model), source.label)
        backend = with_own_tokens(backend, source, model.config, texts)
        length = _max_length(source, model, backend, files.encoder.config.get("max_seq_length"))
        backend.model_max_length = backend.init_kwargs["model_max_length"] = length
        self.tokenizer = Tokenizer(
            backend,
            breaks_markers=True,
            truncates=source.params.get("max_length") is not None,
            n_texts=n_texts,
            prompt=files.prompt,
            lowercases=bool(files.encoder.config.get("do_lower_case")),
        )
        if self.tokenizer.room(n_texts) < n_texts:
            raise ValueError(
                f"{source.label} reads {length} tokens at once, and its prompt and special tokens "
                "leave none for the text. Raise module__max_length."
            )
        super().__init__(source.label, TextNetwork(model, source.trusted, self.tokenizer), heads)

    def build_for_features(self) -> PretrainedNetwork:
        # A loaded classifier's features are the input of its own last layer. Only a decoder's
        # cannot simply be replaced: it scores every token, and has no bias.
        has_head, trusted = self.has_head, self.network.trusted
        if has_head and not _is_decoder(self.model):
            return self.build()
        tokenizer, pooling = self.tokenizer, "last" if has_head else "tokens"
        kind = FrozenPairNetwork if tokenizer.n_texts == 2 and not has_head else FrozenTextNetwork
        sentence, tensors = self.files.embedding(tokenizer.n_leading + tokenizer.n_prompt)
        network = kind(copy.deepcopy(self.model), trusted, tokenizer, pooling, sentence)
        if sentence:
            try:
                network.layers.load_state_dict(tensors)
            except RuntimeError as error:
                raise ValueError(
                    f"The modules after the pooling of {self.label} do not fit together: {error}"
                ) from error
        return network

    @property
    def fingerprint(self) -> tuple:
        return super().fingerprint, self.tokenizer, self.files.steps, self.files.settings


def _is_decoder(model: nn.Module) -> bool:
    """No setting says so, but transformers gives decoders alone a head without a bias."""
    *_, head = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    return head.bias is None


def _max_length(source: Source, model: Any, backend: Any, stated: int | None) -> int:
    """Return the user's limit, or the one that is `stated` by the model's makers, or its own."""
    limit = getattr(model.config, "max_position_embeddings", None) or 0
    # Models of RoBERTa's kind keep the first positions for padding.
    embeddings = (m for name, m in model.named_modules() if name.endswith("position_embeddings"))
    if padding := max((getattr(m, "padding_idx", None) or 0 for m in embeddings), default=0):
        limit -= padding + 1
    limit = limit if limit > 0 else _NO_LIMIT
    if (asked := source.params.get("max_length")) is None:
        length = min(stated or backend.model_max_length or limit, limit)
        return length if length < _NO_LIMIT else _USUAL_LIMIT
    least = backend.num_special_tokens_to_add(pair=True) + 2
    if not (isinstance(asked, int | np.integer) and least <= asked <= limit):
        raise ValueError(
            f"module__max_length must be a number of tokens from {least} to {limit} for "
            f"{source.label}. Got {asked!r}."
        )
    return int(asked)
