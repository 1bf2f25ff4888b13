"""Stand-ins for the schedulers that the tests cannot run.

They answer the commands that rdv runs, and signal their jobs, as volclava 2.2, OpenPBS 23.06 and flux-core 0.88 did.
"""

from .flux import Flux
from .lsf import Lsf
from .pbs import Pbs
from .stand_in import StandIn

__all__ = ["Flux", "Lsf", "Pbs", "StandIn"]
