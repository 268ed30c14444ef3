"""`swarm`: blue drones defend a zone against red ones."""

from marlcore.games.swarm.game import Swarm as Swarm
