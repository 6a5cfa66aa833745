"""The `Regulator`, and all that it does around the pipeline: transactions, the journal and housekeeping."""

from .journaled_regulator import JournaledRegulator
from .regulator import Regulator

__all__ = ["JournaledRegulator", "Regulator"]
