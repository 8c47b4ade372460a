"""What there is to capture. Importing a module here adds its rules to the table, for every runtime."""

from tfnb.probes import check, prints, summaries
from tfnb.probes.probe import RULES

__all__ = ["RULES", "check", "prints", "summaries"]
