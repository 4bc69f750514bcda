"""A linear model that predicts every row from all the others, at the cost of one fit."""

import numpy as np
import torch


def leave_one_out_ridge(
    X: torch.Tensor, targets: np.ndarray, weight: np.ndarray, penalty: float = 1
) -> np.ndarray:
    """Predict each row's targets from the other rows. `X` is standardised in place."""
    share = torch.tensor(weight / weight.sum(), dtype=torch.float32).clamp(min=1e-20)
    root = (len(X) * share).sqrt()[:, None]
    X -= X[0].clone()  # This makes a constant column exactly 0.
    X /= X.abs().amax(dim=0).clamp(min=1e-30)
    X -= share @ X
    X *= root
    X /= (X.square().mean(dim=0).sqrt()).clamp(min=1e-30)
    mean = np.average(targets, axis=0, weights=weight)
    centred = torch.tensor(targets - mean, dtype=torch.float32) * root

    # A penalty of the number of columns is as if each explained an equal, small part of a target.
    gram = (X.T @ X).double() + penalty * X.shape[1] * torch.eye(X.shape[1])
    projected = X @ torch.linalg.inv(gram).float()
    leverage = (projected * X).sum(dim=1, keepdim=True).clamp(max=0.999)
    fitted = projected @ (X.T @ centred)
    return mean + ((fitted - leverage * centred) / (1 - leverage) / root).numpy()
