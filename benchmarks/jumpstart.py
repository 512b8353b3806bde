"""The jumpstart policies and their evaluation. They have no peer."""

import functools

from benchmarks.harness import main, measure
from jaxlrl import distances, envs, jumpstart, theory


def rows(worlds=("four_rooms", "octogrid"), steps=100, seeds=1000):
    for world in worlds:
        tasks = getattr(envs, world)()
        policy = jumpstart.action_prior(tasks)
        calls = dict.fromkeys(("average_policy", "action_prior", "belief_policy", "optimized_policy"), (tasks,))
        calls |= {"expected_value": (policy, tasks), "cumulative_reward": (policy, tasks, steps)}
        calls |= {"sampled_reward": (policy, tasks, steps, seeds)}
        for name, args in calls.items():
            yield measure(f"{name}, {world}", functools.partial(getattr(jumpstart, name), *args))
        for function in (theory.goal_jumpstart_bound, distances.d_max, distances.d_plus):
            yield measure(f"{function.__name__}, {world}", functools.partial(function, tasks))


if __name__ == "__main__":
    main(rows)
