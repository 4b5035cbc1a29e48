"""Lightning's side: the module, the data module, callbacks and the run folder.

>>> config = load_config("full", "smoke")
>>> lightning.Trainer(max_epochs=1).fit(ShadowRemoval(config), ShadowData(config))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pacsrnet.config.load import load_config

if TYPE_CHECKING:
    from pacsrnet.training.datamodule import ShadowData
    from pacsrnet.training.module import ShadowRemoval

__all__ = ["ShadowData", "ShadowRemoval", "load_config"]
_HOMES = {"ShadowData": "datamodule", "ShadowRemoval": "module"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading a run folder does not wait for Lightning."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
