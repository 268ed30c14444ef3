"""The compiled core. Private, but for the provisional interface in game.pxd."""
