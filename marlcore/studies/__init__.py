"""Many runs: which, where, and what they show together. Only what trains or plays needs torch."""

from marlcore.studies.reporting import Report, report
from marlcore.studies.sweeping import sweep

__all__ = ["Report", "report", "sweep"]
