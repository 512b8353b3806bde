"""Agents: named ones, the learners and transfer rules that they are made of, and what users need to write more."""

from jaxlrl.agents import learners, transfer
from jaxlrl.agents.agent import Agent
from jaxlrl.agents.changes import Put
from jaxlrl.agents.counts import Counts
from jaxlrl.agents.named import (
    backup_rmax,
    delayed_q,
    lrmax,
    lrmaxqinit,
    maxqinit,
    mbie_eb,
    psrl,
    q_learning,
    q_ucb,
    rmax,
    ucbvi,
)
from jaxlrl.agents.parts import part, static
from jaxlrl.agents.protocol import Episodic, Experience, Giving, Learner, Planner, Refining, Step, Transfer
from jaxlrl.agents.rows import greedy
from jaxlrl.agents.setting import Setting

__all__ = [
    "Agent",
    "Counts",
    "Episodic",
    "Experience",
    "Giving",
    "Learner",
    "Planner",
    "Put",
    "Refining",
    "Setting",
    "Step",
    "Transfer",
    "backup_rmax",
    "delayed_q",
    "greedy",
    "learners",
    "lrmax",
    "lrmaxqinit",
    "maxqinit",
    "mbie_eb",
    "part",
    "psrl",
    "q_learning",
    "q_ucb",
    "rmax",
    "static",
    "transfer",
    "ucbvi",
]
