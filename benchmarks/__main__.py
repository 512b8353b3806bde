"""The whole suite at its default sizes."""

from benchmarks import distances, harness, jumpstart, lifelong, planning, scaling, workflow


def rows():
    for module in (lifelong, planning, distances, jumpstart, workflow, scaling):
        yield from module.rows()


harness.main(rows)
