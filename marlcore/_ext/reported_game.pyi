from marlcore._ext.game import Game

STATUSES: dict[str, int]

class ReportedGame(Game):
    def __init__(self, num_envs: int, agents: int) -> None: ...
