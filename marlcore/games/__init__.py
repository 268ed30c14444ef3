"""The built-in games, a folder each, and what a game of your own is written with."""

from marlcore._ext.game import Game
from marlcore.compiled.jit.base import GameCodeError, JitGame
from marlcore.compiled.settings import Setting
from marlcore.layout.spec import Spec

__all__ = ["Game", "GameCodeError", "JitGame", "Setting", "Spec"]

#: name -> "module:class", imported on first use.
_BUILT_IN = {
    "adversary": "marlcore.games.particles.adversary:Adversary",
    "battle": "marlcore.games.battle:Battle",
    "cartpole": "marlcore.games.cartpole:CartPole",
    "crypto": "marlcore.games.particles.crypto:Crypto",
    "foraging": "marlcore.games.foraging:Foraging",
    "hanabi": "marlcore.games.hanabi:Hanabi",
    "hide_and_seek": "marlcore.games.hide_and_seek:HideAndSeek",
    "matrix": "marlcore.games.matrix:Matrix",
    "overcooked": "marlcore.games.overcooked:Overcooked",
    "push": "marlcore.games.particles.push:Push",
    "racing": "marlcore.games.racing:Racing",
    "reference": "marlcore.games.particles.reference:Reference",
    "simple": "marlcore.games.particles.simple:Simple",
    "smax": "marlcore.games.smax:Smax",
    "speaker_listener": "marlcore.games.particles.speaker_listener:SpeakerListener",
    "spread": "marlcore.games.particles.spread:Spread",
    "swarm": "marlcore.games.swarm:Swarm",
    "tag": "marlcore.games.particles.tag:Tag",
    "warehouse": "marlcore.games.warehouse:Warehouse",
    "world_comm": "marlcore.games.particles.world_comm:WorldComm",
}
