"""The compiled rules and the scripted cooks of `overcooked`."""
