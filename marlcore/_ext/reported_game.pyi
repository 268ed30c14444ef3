from typing import final

from marlcore._ext.game import Game

STATUSES: dict[str, int]

@final
class ReportedGame(Game):
    def __init__(self, num_envs: int, agents: int) -> None: ...
