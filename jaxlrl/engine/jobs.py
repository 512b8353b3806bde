"""What a run is asked to do: the sizes that all runs of a call share, and the numbers of each."""

from typing import NamedTuple

from jaxtyping import Array, UInt32

from jaxlrl.agents.agent import Agent
from jaxlrl.arrays import Index, Scalar


class Schedule(NamedTuple):
    """The sizes of a lifetime, and what to record. Each schedule compiles anew."""

    num_tasks: int
    episodes: int
    horizon: int
    bin_size: int = 1
    restart: bool = False
    continuing: bool = False
    diagnostics: bool = False
    audit: bool = False
    trajectory: bool = False
    code: str = ""
    """The digest of the program as it is now, so that a change to what a user's part reads compiles anew."""

    @property
    def steps(self) -> int:
        """The most steps of a lifetime."""
        return self.num_tasks * self.episodes * self.horizon


class Job(NamedTuple):
    """The numbers that set one run apart from the others in its batch."""

    agent: Agent
    seed: Index
    order: UInt32[Array, " tasks"]
    """Indices into the world."""
    gamma: Scalar
    log_gamma: Scalar
    """Powers of a rounded gamma would drift over a long episode."""
    r_min: Scalar
    r_max: Scalar
    skipped: Index
    """Episodes left out at the start of each task, so that the same program can make a short trial run."""
