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


def lifetime(learner, tasks, order, seed, episodes, horizon, restart=False, continuing=False):
    """Returns the actions [task, episode, step], -1 where none is taken, and the discounted returns."""
    actions, returns = np.full((len(order), episodes, horizon), -1), np.zeros((len(order), episodes))
    for task, mdp in enumerate(tasks[i] for i in order):
        t, r = mdp.transitions, mdp.transition_rewards
        luck = zip(draws(seed, task, episodes * horizon, 0), draws(seed, task, episodes * horizon, 1), strict=True)
        state = pick(mdp.start, draws(seed, task, 1, 2)[0, 0])
        learner.horizon, learner.continuing = horizon, continuing
        learner.begin(mdp)
        for episode in range(episodes):
            learner.begin_episode()
            for step in range(horizon):
                learner.step = step
                (for_action, for_move), (for_start, _) = next(luck)
                actions[task, episode, step] = action = learner.act(state, for_action)
                arrival = pick(t[state, action], for_move)
                reward, ends = r[state, action, arrival], mdp.terminal[arrival]
                returns[task, episode] += mdp.gamma**step * reward
                learner.observe(state, action, reward, arrival, ends)
                state = pick(mdp.start, for_start) if ends or (step == horizon - 1 and not continuing) else arrival
                if ends and not restart:
                    break
        learner.end()
    return actions, returns


class Learner:
    bounds = (0.0, 1.0)

    def begin(self, mdp):
        (low, high), ahead = self.bounds, 1 / (1 - mdp.gamma) if mdp.gamma < 1 else self.horizon
        self.gamma, self.v_min, self.v_max = mdp.gamma, low * ahead, high * ahead
        self.q = np.full(mdp.rewards.shape, self.v_max)

    def act(self, state, draw):
        return greedy(self.q[state], draw)

    def target(self, reward, arrival, ends):
        return reward + (0 if ends else self.gamma * self.q[arrival].max())

    def begin_episode(self):
        pass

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
            self.bound = np.minimum(self.bound, self.refined())
        self.q = equations.eq6(self.model, self.bound, self.gamma, self.v_max)

    def refined(self):
        return equations.eq10(self.model, self.q.max(axis=1), self.finished, self.gamma, self.epsilon, self.d_max)

    def end(self):
        self.finished.append((self.model, self.q))


class BackupRMax(LipschitzRMax):
    """The backup bound, as docs/backup-bound.md states it. W in the term with epsilon is that of the last solve."""

    def begin(self, mdp):
        self.values = None
        super().begin(mdp)

    def refined(self):
        if not self.finished:
            return self.bound
        (t, r, known), gamma = self.model, self.gamma
        knowing = np.array([model[2] for model, _ in self.finished])
        n = knowing.sum(axis=0)
        share = knowing / np.maximum(n, 1)
        mean_t = sum(x[..., None] * model[0] for x, (model, _) in zip(share, self.finished, strict=True))
        mean_r = sum(x * model[1] for x, (model, _) in zip(share, self.finished, strict=True))
        start = self.bound.max(axis=1) if self.values is None else self.values
        slack = self.epsilon * (1 + gamma * start.max() / 2) / np.maximum(n, 1)

        def update(q):
            v = q.max(axis=1)
            variance = mean_t @ v**2 - (mean_t @ v) ** 2
            b = 6 * gamma * variance / (v.max() * np.sqrt(np.maximum(n, 1) * self.n_known)) + slack
            borrowed = np.where(n > 0, mean_r + gamma * mean_t @ v + self.d_max + b, np.inf)
            return np.where(known, np.minimum(r + gamma * t @ v, self.v_max), np.minimum(self.bound, borrowed))

        q = equations.fixed_point(update, np.broadcast_to(start[:, None], r.shape))
        self.values = q.max(axis=1)
        return q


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


class Counting(Learner):
    """Keeps every sample. `table` is a transferred bound on Q*."""

    def __init__(self, bonus, table=np.inf, bounds=(0.0, 1.0)):
        self.bonus, self.table, self.bounds = bonus, table, bounds

    def begin(self, mdp):
        super().begin(mdp)
        self.bound, self.span = np.minimum(self.q, self.table), self.bounds[1] - self.bounds[0]
        self.q, self.terminal = self.bound.copy(), np.zeros(len(self.q), bool)
        self.samples = {pair: [] for pair in np.ndindex(self.q.shape)}

    def observe(self, state, action, reward, arrival, ends):
        self.samples[state, action].append((reward, arrival))
        self.terminal[arrival] |= ends

    def mean_backup(self, pair, values):
        return np.mean([reward + self.gamma * values[arrival] for reward, arrival in self.samples[pair]])

    def ahead(self, step):
        return sum(self.gamma**k for k in range(self.horizon - step))

    def most(self, step):
        """Q* is at least the value of the steps left, plus that of earning the least ever after."""
        beyond = self.gamma ** (self.horizon - step) * self.v_min if self.gamma < 1 else step * self.bounds[0]
        return np.minimum(self.bounds[1] * self.ahead(step), self.bound - beyond)


class MBIEEB(Counting):
    def observe(self, state, action, reward, arrival, ends):
        super().observe(state, action, reward, arrival, ends)
        if len(self.samples[state, action]).bit_count() == 1:
            self.q = equations.fixed_point(self.update, self.q)

    def update(self, q):
        new = self.bound.copy()
        for pair in (pair for pair, samples in self.samples.items() if samples):
            bonus = self.bonus * self.span / len(self.samples[pair]) ** 0.5
            new[pair] = min(new[pair], self.mean_backup(pair, q.max(axis=1)) + bonus)
        return np.where(self.terminal[:, None], 0, new)


class UCBVI(Counting):
    def begin_episode(self):
        self.tables, values = {}, np.zeros(len(self.q))
        for step in reversed(range(self.horizon)):
            q = self.tables[step] = self.most(step)
            for pair, n in ((pair, len(samples)) for pair, samples in self.samples.items() if samples):
                bonus = self.bonus * self.span * (n**-0.5 + self.ahead(step) / n)
                q[pair] = min(q[pair], self.mean_backup(pair, values) + bonus)
            values = np.where(self.terminal, 0, q.max(axis=1))

    def act(self, state, draw):
        return greedy(self.tables[0 if self.continuing else self.step][state], draw)


class QUCB(Counting):
    def begin(self, mdp):
        super().begin(mdp)
        self.tables = [*map(self.most, range(self.horizon)), 0 * self.q]
        self.visits = np.zeros((self.horizon, *self.q.shape))

    def act(self, state, draw):
        return greedy(self.tables[self.step][state], draw)

    def observe(self, state, action, reward, arrival, ends):
        h, q = self.step, self.tables[self.step]
        self.visits[h, state, action] = n = self.visits[h, state, action] + 1
        target = reward + (0 if ends else self.gamma * self.tables[h + 1][arrival].max())
        target += self.bonus * self.span * self.ahead(h) / n**0.5
        moved = q[state, action] + (self.horizon + 1) / (self.horizon + n) * (target - q[state, action])
        q[state, action] = min(moved, self.most(h)[state, action])
