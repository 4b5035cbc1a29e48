"""Lightning's side: the module, the data module, the objective and callbacks."""

from pacsrnet.config.load import load_config
from pacsrnet.training.datamodule import ShadowData
from pacsrnet.training.module import ShadowRemoval

__all__ = ["ShadowData", "ShadowRemoval", "load_config"]
