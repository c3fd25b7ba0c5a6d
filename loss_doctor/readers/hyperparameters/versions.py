"""The versions of the libraries that can change a training's numbers."""

from __future__ import annotations

import re

_LIBRARIES = (
    "python|pytorch.lightning|lightning|torchvision|pytorch|torch|transformers|trl|peft|accelerate|deepspeed|datasets"
    "|tokenizers|flash.attn|xformers|triton|bitsandbytes|liger.kernel|vllm|unsloth|numpy|jax|flax|optax|tensorflow|keras"
    "|timm|diffusers|ultralytics|megatron.core|cudnn|cuda|nccl"
)
# As in `torch==2.1.0`, `PyTorch version: 2.1.0+cu121` and `Python-3.11.2`. In a path it is a folder's name.
_VERSION = re.compile(
    rf"(?i)(?<![\w/\\.-])({_LIBRARIES})(?:[ _.]{{1,3}}version_{{0,2}})?(?:['\"]? ?(?:==|[:=-]) {{0,9}}['\"]?| )v?"
    r"(\d{1,4}\.\d{1,4}(?:[.+]\w{1,20}){0,4})(?![\w/\\])"
)


def versions_in(text: str) -> dict[str, object]:
    """Returns versions under names such as `torch version`. Each gets a `v`, so that 2.10 is not read as 2.1."""
    found: dict[str, object] = {}
    for library, version in _VERSION.findall(text):
        found.setdefault(f"{library.lower().replace('_', '-')} version", f"v{version}")
    return found
