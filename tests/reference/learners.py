"""The learners as plain Python, and a lifetime that feeds them the engine's random numbers."""

import jax.extend
import numpy as np

from tests.reference import equations


def draws(seed, task, count, stream):
    """Returns [count, 2] uniform numbers, from JAX's own implementation of the engine's generator."""
    counters = np.uint32([np.arange(count), np.full(count, stream)])
    bits = jax.extend.random.threefry_2x32(np.uint32([seed, task]), counters)
    return (np.asarray(bits) >> 8).T / 2**24


def pick(chances, draw):
    return min(np.searchsorted(np.cumsum(chances), draw, side="right"), np.flatnonzero(chances)[-1])


def greedy(row, draw):
    best = np.flatnonzero(row == row.max())
    return best[int(draw * len(best))]


def lifetime(learner, tasks, order, seed, episodes, horizon, restart=False):
    """Returns the actions [task, episode, step], -1 where none is taken, and the discounted returns."""
    actions, returns = np.full((len(order), episodes, horizon), -1), np.zeros((len(order), episodes))
    for task, mdp in enumerate(tasks[i] for i in order):
        t, r = mdp.transitions, mdp.transition_rewards
        luck = zip(draws(seed, task, episodes * horizon, 0), draws(seed, task, episodes * horizon, 1), strict=True)
        state = pick(mdp.start, draws(seed, task, 1, 2)[0, 0])
        learner.begin(mdp)
        for episode in range(episodes):
            for step in range(horizon):
                (for_action, for_move), (for_start, _) = next(luck)
                actions[task, episode, step] = action = learner.act(state, for_action)
                arrival = pick(t[state, action], for_move)
                reward, ends = r[state, action, arrival], mdp.terminal[arrival]
                returns[task, episode] += mdp.gamma**step * reward
                learner.observe(state, action, reward, arrival, ends)
                state = pick(mdp.start, for_start) if ends or step == horizon - 1 else arrival
                if ends and not restart:
                    break
        learner.end()
    return actions, returns


class Learner:
    def begin(self, mdp):
        self.gamma, self.v_max = mdp.gamma, 1 / (1 - mdp.gamma)
        self.q = np.full(mdp.rewards.shape, self.v_max)

    def act(self, state, draw):
        return greedy(self.q[state], draw)

    def target(self, reward, arrival, ends):
        return reward + (0 if ends else self.gamma * self.q[arrival].max())

    def end(self):
        pass


class LipschitzRMax(Learner):
    """Algorithm 1 with no shortcut. With no `d_max` it has no sources; `warmup` adds MaxQInit."""

    def __init__(self, n_known, d_max=None, epsilon=0.0, warmup=np.inf):
        self.n_known, self.d_max, self.epsilon, self.warmup, self.finished = n_known, d_max, epsilon, warmup, []

    def begin(self, mdp):
        super().begin(mdp)
        self.samples = {pair: [] for pair in np.ndindex(self.q.shape)}
        self.model = np.zeros(mdp.transitions.shape), np.zeros(self.q.shape), np.zeros(self.q.shape, bool)
        if len(self.finished) >= self.warmup:
            self.q = np.max([q for _, q in self.finished], axis=0)
        if self.d_max is not None:
            self.q = np.min([self.q, *(q + np.max(self.d_max) / (1 - self.gamma) for _, q in self.finished)], axis=0)
        self.bound = self.q
        self.plan()

    def observe(self, state, action, reward, arrival, ends):
        (t, r, known), samples = self.model, self.samples[state, action]
        samples.append((reward, arrival))
        new_terminal = ends and not known[arrival].all()
        if new_terminal:
            t[arrival, :, arrival], known[arrival] = 1, True
        if len(samples) == self.n_known:
            rewards, arrivals = zip(*samples, strict=True)
            t[state, action] = np.bincount(arrivals, minlength=len(t)) / self.n_known
            r[state, action], known[state, action] = np.mean(rewards), True
        if new_terminal or len(samples) == self.n_known:
            self.plan()

    def plan(self):
        if self.d_max is not None:
            values = self.q.max(axis=1)
            new = equations.eq10(self.model, values, self.finished, self.gamma, self.epsilon, self.d_max)
            self.bound = np.minimum(self.bound, new)
        self.q = equations.eq6(self.model, self.bound, self.gamma, self.v_max)

    def end(self):
        self.finished.append((self.model, self.q))


class QLearning(Learner):
    def __init__(self, rate, explore):
        self.rate, self.explore = rate, explore

    def act(self, state, draw):
        if draw < self.explore:
            return int(draw / self.explore * self.q.shape[1])
        return greedy(self.q[state], (draw - self.explore) / (1 - self.explore))

    def observe(self, state, action, reward, arrival, ends):
        self.q[state, action] += self.rate * (self.target(reward, arrival, ends) - self.q[state, action])


class DelayedQ(Learner):
    def __init__(self, m, epsilon1):
        self.m, self.epsilon1 = m, epsilon1

    def begin(self, mdp):
        super().begin(mdp)
        self.batch = {pair: [] for pair in np.ndindex(self.q.shape)}
        self.began, self.learn = np.zeros(self.q.shape), np.ones(self.q.shape, bool)
        self.now = self.changed = 0

    def observe(self, state, action, reward, arrival, ends):
        pair, batch = (state, action), self.batch[state, action]
        self.now += 1
        if self.began[pair] <= self.changed:
            self.learn[pair] = True
        if not self.learn[pair]:
            return
        if not batch:
            self.began[pair] = self.now
        batch.append(self.target(reward, arrival, ends))
        if len(batch) == self.m:
            if self.q[pair] - np.mean(batch) >= 2 * self.epsilon1:
                self.q[pair], self.changed = np.mean(batch) + self.epsilon1, self.now
            elif self.began[pair] > self.changed:
                self.learn[pair] = False
            batch.clear()
