"""Transfer rules: how finished tasks become a bound on the next task's Q*."""

from jaxlrl.agents.transfer.backup import Backup
from jaxlrl.agents.transfer.lipschitz import Lipschitz
from jaxlrl.agents.transfer.maxqinit import MaxQInit, SeenMaximum
from jaxlrl.agents.transfer.minimum import Minimum
from jaxlrl.agents.transfer.tables import AverageQ, PoolMaximum, Table, Vmax, Zero

__all__ = [
    "AverageQ",
    "Backup",
    "Lipschitz",
    "MaxQInit",
    "Minimum",
    "PoolMaximum",
    "SeenMaximum",
    "Table",
    "Vmax",
    "Zero",
]
