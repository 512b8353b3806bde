"""An MDP behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np

from jaxlrl.mdp import MDP


class TabularEnv(gymnasium.Env[int, int]):
    """Observes the state's number. Like the toy-text environments, it has `P` and `initial_state_distrib`.

    `P` leaves out forbidden actions, and the Gaussian noise that `step` adds to its rewards.
    """

    def __init__(self, mdp: MDP, horizon: int | None = None) -> None:
        self.observation_space = gymnasium.spaces.Discrete(mdp.num_states)  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Discrete(mdp.num_actions)  # type: ignore[assignment]
        self.initial_state_distrib, self.horizon = np.asarray(mdp.start), horizon
        self.P: dict[int, Any] = {state: {} for state in range(mdp.num_states)}
        for state, action, arrival, chance, reward in zip(*(x.tolist() for x in mdp.outcomes()), strict=True):
            self.P[state].setdefault(action, []).append((chance, arrival, reward, bool(mdp.terminal[arrival])))
        self.action_mask = np.asarray(mdp.available, np.int8)
        self.noise = np.where(mdp.terminal, 0, 0 if mdp.noise is None else mdp.noise)
        self.state: int | None = None
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = int(self.np_random.choice(len(self.P), p=self.initial_state_distrib)), 0
        return self.state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} lies outside {self.action_space}")
        if int(action) not in self.P[self.state]:
            raise ValueError(f'state {self.state} forbids action {action}; take one that info["action_mask"] marks')
        outcomes = self.P[self.state][int(action)]
        _, arrival, reward, terminated = outcomes[self.np_random.choice(len(outcomes), p=[o[0] for o in outcomes])]
        if self.noise[self.state]:
            reward += self.np_random.normal(0, self.noise[self.state])
        self.state, self.steps = arrival, self.steps + 1
        return arrival, reward, terminated, self.horizon is not None and self.steps >= self.horizon, self._info()

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.action_mask[self.state].copy()}
