"""Environments: a grid builder, the papers' task families, tests of exploration, random MDPs, and importers."""

from jaxlrl.envs.exploration import (
    chain,
    chains,
    deep_sea,
    deep_seas,
    key_and_door,
    keys_and_doors,
    river_swim,
    river_swims,
)
from jaxlrl.envs.goals import corner_goals, four_rooms, lava_world, octogrid, spread_goals, tight_goals
from jaxlrl.envs.grids import grid
from jaxlrl.envs.importers.archives import from_npz, to_npz
from jaxlrl.envs.importers.gym import from_gymnasium, to_gymnasium
from jaxlrl.envs.importers.maps import from_map
from jaxlrl.envs.importers.pairs import from_pairs
from jaxlrl.envs.lipschitz import corridor, heat_map_pair, heat_maps, mazes, negative_transfer, tight, tight_task
from jaxlrl.envs.random import random_mdp, random_tasks

__all__ = [
    "chain",
    "chains",
    "corner_goals",
    "corridor",
    "deep_sea",
    "deep_seas",
    "four_rooms",
    "from_gymnasium",
    "from_map",
    "from_npz",
    "from_pairs",
    "grid",
    "heat_map_pair",
    "heat_maps",
    "key_and_door",
    "keys_and_doors",
    "lava_world",
    "mazes",
    "negative_transfer",
    "octogrid",
    "random_mdp",
    "random_tasks",
    "river_swim",
    "river_swims",
    "spread_goals",
    "tight",
    "tight_goals",
    "tight_task",
    "to_gymnasium",
    "to_npz",
]
