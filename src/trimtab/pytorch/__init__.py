"""From PyTorch to graphs. Only this package imports torch, and only when it is given a module."""

from importlib.util import find_spec

from trimtab.errors import ConfigError

if find_spec("torch") is None:
    raise ConfigError("this needs PyTorch. Install it with `pip install torch`.")
