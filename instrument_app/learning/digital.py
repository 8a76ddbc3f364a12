"""The digital epochs: the decoder learns from measured shots while the light stays as it is."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from instrument_app.learning.shot_pool import ShotPool

SHOTS_A_STEP = 1280
SET_SIZES = (3, 5, 10, 10, 10, 20, 20, 50)
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
WARM_UP = 0.03


def decoder_optimiser(decoder: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        decoder.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )


def digital_epoch(
    decoder: nn.Module,
    optimiser: torch.optim.Optimizer,
    pool: ShotPool,
    rng: np.random.Generator,
    steps: range,
    total_steps: int,
) -> float:
    """Take these steps of the whole schedule. Returns their mean loss."""
    device, losses = next(decoder.parameters()).device, []
    for step in steps:
        done = (step + 0.5) / total_steps
        rate = LEARNING_RATE * min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        optimiser.param_groups[0]["lr"] = rate
        shots = SET_SIZES[step % len(SET_SIZES)]
        clicks, labels = pool.draw(rng, SHOTS_A_STEP // shots, shots)
        loss = cross_entropy(decoder(clicks.to(device)), labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()
