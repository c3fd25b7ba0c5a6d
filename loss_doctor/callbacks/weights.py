"""Looks for NaN in a model's weights, which is only worth its cost when they are about to be saved."""

from __future__ import annotations

from typing import Any


def tensors_with_nan(module: Any) -> int:
    """Of a torch module's trainable weights, as far as this rank holds them. No other rank is asked."""
    shards = (one.to_local() if hasattr(one, "to_local") else one for one in module.parameters() if one.requires_grad)
    return sum(bool(shard.isnan().any()) for shard in shards if not shard.is_meta)
