"""`racing`: F1TENTH cars on a ROS map, with f1tenth_gym's physics and lidar."""

try:
    from marlcore.games.racing.game import Racing
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("PIL", "scipy", "yaml"):
        raise
    raise ImportError(
        "the racing game needs more packages: pip install pyyaml pillow scipy"
    ) from error

__all__ = ["Racing"]
