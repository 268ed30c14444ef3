"""The compiled core. Private, but for the provisional interface in game.pxd."""

import importlib.util

if importlib.util.find_spec("marlcore._ext.runner") is None:
    raise ImportError(
        f"{__path__[0]} is source that has not been compiled. If marlcore is installed, run Python "
        "from another folder; to use it here, run `pip install -e .` or `make build`"
    )
