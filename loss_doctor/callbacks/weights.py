"""Looks for NaN in a model's weights, which is only worth its cost when they are about to be saved."""

from __future__ import annotations

from typing import Any


def tensors_with_nan(module: Any) -> int:
    """Counts a torch module's trainable tensors with a NaN, as far as this rank holds them. No other rank is asked."""
    trainable = (weight for weight in module.parameters() if weight.requires_grad)
    shards = (weight.to_local() if hasattr(weight, "to_local") else weight for weight in trainable)
    return sum(bool(shard.isnan().any()) for shard in shards if not shard.is_meta)
