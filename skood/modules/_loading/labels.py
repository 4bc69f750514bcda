"""Match the outputs of a head that is kept with the classes of `y`."""

import torch

from skood._utils.warnings import warn_caller


def order_of_outputs(names: list[str], classes: list[str]) -> list[int]:
    """Return the head's output for each class, by name where there is one, and else by position.

    >>> order_of_outputs(["POSITIVE", "NEGATIVE"], ["negative", "positive"])
    [1, 0]
    """
    found = _by_name(names, classes)
    if len(found) == len(classes):
        return [found[label] for label in classes]
    # Whole numbers from 0 are the outputs' own ids, whatever those are called.
    ids = [str(i) for i in range(len(classes))]
    if classes in (ids, [f"{i}.0" for i in ids]):
        return list(range(len(classes)))
    left = (i for i in range(len(names)) if i not in found.values())
    order = [found[label] if label in found else next(left) for label in classes]
    if names != [f"LABEL_{i}" for i in ids]:
        pairs = [f"{names[i]!r} as {label!r}" for i, label in zip(order, classes, strict=True)]
        warn_caller(
            "The module's head is kept, but its config.id2label does not name the classes of y. "
            f"It is read with {', '.join(pairs[:5])}{', ...' * (len(pairs) > 5)}. If that is "
            "wrong, set config.id2label, or pass the model without its head for a new one."
        )
    return order


def as_two_logits(tensor: torch.Tensor, name: str, classes: list[str]) -> torch.Tensor:
    """Split the weight or bias of one logit z, so that the softmax gives sigmoid(z).

    That logit speaks for the class that it is named for, and else for the second.
    """
    halves = torch.cat([-tensor, tensor]) / 2
    is_named = name not in ("LABEL_0", "0")  # These only number the output.
    return halves.flip(0) if is_named and classes[0] in _by_name([name], classes) else halves


def _by_name(names: list[str], classes: list[str]) -> dict[str, int]:
    """Ignore case, as in "NEGATIVE", unless that is all that tells two names apart."""
    is_clear = all(len(set(map(str.casefold, each))) == len(each) for each in (names, classes))
    key = str.casefold if is_clear else str
    outputs = {key(name): i for i, name in enumerate(names)}
    return {label: outputs[key(label)] for label in classes if key(label) in outputs}
