"""Gives `gymnasium.make_vec` the built-in games, as `marlcore/<game>-v0`."""

import gymnasium

from marlcore.catalogue import BUILT_IN

for _name in BUILT_IN:
    gymnasium.register(
        f"marlcore/{_name}-v0",
        vector_entry_point="marlcore.wrappers.adapters.gymnasium_vector:make_vector_env",
        kwargs={"game": _name},
    )
