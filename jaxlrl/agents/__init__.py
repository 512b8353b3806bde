"""Agents: named ones, the learners and transfer rules that they are made of, and what users need to write more."""

from jaxlrl.agents import learners, transfer
from jaxlrl.agents.agent import Agent
from jaxlrl.agents.named import backup_rmax, delayed_q, lrmax, lrmaxqinit, maxqinit, q_learning, rmax
from jaxlrl.agents.parts import part, static
from jaxlrl.agents.protocol import Experience, Put, Setting, Step, greedy

__all__ = [
    "Agent",
    "Experience",
    "Put",
    "Setting",
    "Step",
    "backup_rmax",
    "delayed_q",
    "greedy",
    "learners",
    "lrmax",
    "lrmaxqinit",
    "maxqinit",
    "part",
    "q_learning",
    "rmax",
    "static",
    "transfer",
]
