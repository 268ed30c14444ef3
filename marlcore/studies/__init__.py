"""Many runs: which, where, and what they show together. Only what trains or plays needs torch."""

from marlcore.studies.cross_play import CrossPlay, crossplay
from marlcore.studies.reporting import Report, report
from marlcore.studies.sweeping import sweep

__all__ = ["CrossPlay", "Report", "crossplay", "report", "sweep"]
