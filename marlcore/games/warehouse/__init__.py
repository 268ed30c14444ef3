"""The multi-robot warehouse, as rware 2.0 plays it."""

from marlcore.games.warehouse.game import Warehouse

__all__ = ["Warehouse"]
