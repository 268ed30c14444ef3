"""The built-in games, and what a game of your own is written with (provisional)."""

from marlcore._ext.game import Game
from marlcore.settings import Setting
from marlcore.spec import Spec

__all__ = ["Game", "Setting", "Spec"]

#: name -> "module:class", imported on first use.
_BUILT_IN = {
    "battle": "marlcore.games.battle:Battle",
    "cartpole": "marlcore.games.cartpole:CartPole",
    "racing": "marlcore.games.racing:Racing",
    "spread": "marlcore.games.spread:Spread",
    "swarm": "marlcore.games.swarm:Swarm",
    "tag": "marlcore.games.tag:Tag",
}
