"""The whole suite at its default sizes."""

from benchmarks import distances, harness, jumpstart, learners, lifelong, planning, scaling, workflow


def rows():
    for module in (lifelong, learners, planning, distances, jumpstart, workflow, scaling):
        yield from module.rows()


harness.main(rows)
