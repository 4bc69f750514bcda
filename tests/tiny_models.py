"""Hugging Face models small enough to train in a test, saved as users' folders are."""

from contextlib import nullcontext
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
import torch

WORDS = ["the", "cat", "dog", "runs", "good", "bad", "zed", "qux", "sep", *"abcdefgh[]"]
MEAN, STD = [0.1, 0.5, 0.7], [0.2, 0.25, 0.5]

# Its tokenizers cannot be built from a vocabulary in memory.
IS_TRANSFORMERS_4 = metadata.version("transformers").startswith("4.")


def image_processor(family, **settings):
    """Return the one that needs no torchvision, whose name ends in "Pil" from transformers 5.4."""
    import transformers as t

    name = f"{family}ImageProcessor"
    return (getattr(t, f"{name}Pil", None) or getattr(t, name))(**settings)


def bert_tokenizer(vocabulary, **settings):
    import transformers as t
    from tokenizers import BertWordPieceTokenizer

    if not IS_TRANSFORMERS_4:
        return t.BertTokenizer(vocabulary, **settings)
    return t.BertTokenizerFast(tokenizer_object=BertWordPieceTokenizer(vocabulary), **settings)


def _gpt2_tokenizer(vocabulary, **settings):
    import transformers as t
    from tokenizers import ByteLevelBPETokenizer

    if not IS_TRANSFORMERS_4:
        return t.GPT2Tokenizer(vocabulary, [], **settings)
    return t.GPT2TokenizerFast(tokenizer_object=ByteLevelBPETokenizer(vocabulary, []), **settings)


def _t5_tokenizer(pieces):
    import transformers as t
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    if not IS_TRANSFORMERS_4:
        return t.T5Tokenizer(pieces, extra_ids=0)
    backend = Tokenizer(models.Unigram(pieces, unk_id=2))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.post_processor = processors.TemplateProcessing(
        "$A </s>", "$A </s> $B </s>", [("</s>", 1)]
    )
    return t.T5TokenizerFast(tokenizer_object=backend, extra_ids=0)


def save_all(root):
    import transformers as t

    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {word: i for i, word in enumerate(dict.fromkeys(special + WORDS))}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "initializer_range": 0.2}
    text = sizes | {"vocab_size": len(vocabulary), "max_position_embeddings": 24}
    tokenizer = bert_tokenizer(vocabulary)
    processor = image_processor("ViT", size=16, image_mean=MEAN, image_std=STD)
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    xlnet = t.XLNetConfig(vocab_size=len(vocabulary), d_model=16, n_layer=1, n_head=2, d_inner=8)
    swin = t.SwinConfig(image_size=32, embed_dim=8, depths=[1], num_heads=[1], window_size=4)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        parts = {
            "bert": (t.BertModel(t.BertConfig(**text)), tokenizer),
            "roberta": (t.RobertaModel(t.RobertaConfig(**text, pad_token_id=1)), tokenizer),
            "xlnet": (t.XLNetModel(xlnet), bert_tokenizer(vocabulary, padding_side="left")),
            "swin": (t.SwinModel(swin), image_processor("ViT", size=32)),
            "dino": (
                t.Dinov2Model(t.Dinov2Config(image_size=16, patch_size=8, **sizes)),
                processor,
            ),
            "resnet": (t.ResNetForImageClassification(resnet), processor),
            "vit": (t.ViTModel(t.ViTConfig(image_size=16, patch_size=8, **sizes)), processor),
            "long bert": (
                t.BertModel(t.BertConfig(**text | {"max_position_embeddings": 128})),
                tokenizer,
            ),
            "bare resnet": (t.ResNetModel(resnet),),
            "bare bert": (t.BertModel(t.BertConfig(**text)),),
        }
        parts |= _other_families(t, text, sizes, vocabulary)
    for name, members in parts.items():
        for member in members:
            member.save_pretrained(root / name)
    return {name: str(root / name) for name in parts}


def _other_families(t, text, sizes, vocabulary):
    """These are drawn last, so that adding one leaves the weights of the others as they are."""
    # Byte-level, with no special token around a text and none for padding.
    letters = ["<|endoftext|>", "\u0120", *map(chr, range(33, 127))]
    bytewise = _gpt2_tokenizer({c: i for i, c in enumerate(letters)}, padding_side="left")
    ends = {"vocab_size": len(letters), "bos_token_id": 0, "eos_token_id": 0}
    gpt2 = t.GPT2Config(n_embd=16, n_layer=1, n_head=2, initializer_range=0.2, **ends)
    llama = t.LlamaConfig(**sizes, **ends, pad_token_id=5)
    pieces = ["<pad>", "</s>", "<unk>", "\u2581", *"/s>", *(f"\u2581{word}" for word in WORDS)]
    unigram = _t5_tokenizer([(p, -3.0 * (i > 2)) for i, p in enumerate(pieces)])
    t5 = t.T5Config(vocab_size=len(pieces), d_model=16, d_kv=8, d_ff=8, num_layers=1, num_heads=2)
    t5.decoder_start_token_id = 0
    patches = sizes | {"image_size": 16, "patch_size": 8}
    convnext = t.DINOv3ConvNextConfig(hidden_sizes=[8, 12], depths=[1, 1])
    processor = image_processor("ViT", size=16, image_mean=MEAN, image_std=STD)
    return {
        "gpt2": (t.GPT2LMHeadModel(gpt2), bytewise),
        "llama": (t.LlamaForCausalLM(llama), bytewise),
        "t5": (t.T5ForConditionalGeneration(t5), unigram),
        "left bert": (
            t.BertModel(t.BertConfig(**text)),
            bert_tokenizer(vocabulary, padding_side="left"),
        ),
        "dinov3": (t.DINOv3ViTModel(t.DINOv3ViTConfig(**patches)), processor),
        "dinov3 convnext": (t.DINOv3ConvNextModel(convnext), processor),
        "clip": (t.CLIPModel(t.CLIPConfig(text_config=text, vision_config=patches)), processor),
        "clip tower": (t.CLIPVisionModel(t.CLIPVisionConfig(**patches)), processor),
    }


def save_zero_shot(root):
    """Save models for the zero-shot pipelines, with weights large enough that their labels vary."""
    import transformers as t

    words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *"{}"])
    vocabulary = {word: i for i, word in enumerate(words)}
    tokenizer = bert_tokenizer(vocabulary, model_max_length=64)
    # CLIP takes no token types.
    names = ["input_ids", "attention_mask"]
    untyped = bert_tokenizer(vocabulary, model_max_length=64, model_input_names=names)
    processor = image_processor("ViT", size=16)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "initializer_range": 0.5}
    text = sizes | {"vocab_size": len(words), "max_position_embeddings": 64}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    towers = {"text_config": text, "vision_config": sizes | {"image_size": 16, "patch_size": 8}}
    labels = {"contradiction": 0, "entailment": 1, "neutral": 2}
    nli = t.BertConfig(**text, label2id=labels, id2label=dict(enumerate(labels)))
    parts = {
        "nli": (t.BertForSequenceClassification, nli, [tokenizer]),
        "encoder": (t.BertModel, t.BertConfig(**text), [tokenizer]),
        "clip": (t.CLIPModel, t.CLIPConfig(**towers), [untyped, processor]),
        "siglip": (t.SiglipModel, t.SiglipConfig(**towers), [tokenizer, processor]),
    }
    for name, (cls, config, others) in parts.items():
        with torch.random.fork_rng([]):
            torch.manual_seed(6)  # With many seeds, a model gives every row the same label.
            for member in (cls(config), *others):
                member.save_pretrained(root / name)
    return {name: str(root / name) for name in parts}


class KnownSights:
    """Stands in for a SigLIP pipeline. `sights` maps each phrase to how far some pixels show it.

    Its vectors have a place for each of those, and one for any other phrase.
    """

    def __init__(self, sights):
        def tower(vectors):
            return SimpleNamespace(pooler_output=vectors.float())

        self.sights, self.n_images = sights, 0
        self.model = SimpleNamespace(
            vision_model=tower, text_model=tower, device="cpu", logit_scale=torch.tensor(30).log()
        )

    def image_processor(self, pictures, **_):
        self.n_images += len(pictures)
        seen = [[*(sees(np.array(each)) for sees in self.sights.values()), 0] for each in pictures]
        return SimpleNamespace(pixel_values=torch.tensor(np.float32(seen)))

    def tokenizer(self, sentences, **_):
        known = np.array([[phrase in each for phrase in self.sights] for each in sentences])
        n_phrases = [1 + (" with " in each) for each in sentences]
        return SimpleNamespace(input_ids=torch.tensor(np.c_[known, n_phrases > known.sum(axis=1)]))


def opening(path):
    """Expect a warning where a file of tests/stored has objects that transformers 4 lacks."""
    is_too_new = IS_TRANSFORMERS_4 and int(path.stem.split("_")[1]) >= 3
    return pytest.warns(match="as module cannot be opened here") if is_too_new else nullcontext()


def load(folder, auto="AutoModel", **settings):
    """Load a model as a user would. Layers that the folder lacks are the same each time."""
    import transformers

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return getattr(transformers, auto).from_pretrained(folder, **settings)


def text_proba(model, tokenizer, rows):
    """Return what plain transformers predicts, one row at a time, so with no padding."""
    rows = [[row] if isinstance(row, str) else row for row in rows]
    with torch.no_grad():
        logits = [model.eval()(**tokenizer(*row, return_tensors="pt")).logits[0] for row in rows]
    return torch.stack(logits).softmax(dim=1).numpy()


def image_proba(model, processor, images):
    with torch.no_grad():
        return (
            model.eval()(**processor(list(images), return_tensors="pt")).logits.softmax(1).numpy()
        )
