"""Callbacks that guard a trainer's run. A framework is imported only when its callback is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loss_doctor.callbacks.for_keras import KerasCallback
    from loss_doctor.callbacks.for_lightning import LightningCallback
    from loss_doctor.callbacks.for_transformers import TransformersCallback

__all__ = ["KerasCallback", "LightningCallback", "TransformersCallback"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.for_{name.removesuffix('Callback').lower()}"), name)

    def __dir__():
        return __all__
