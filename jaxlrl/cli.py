"""The command line. It imports the library only inside commands, so that help comes at once."""

import gc
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxlrl as lrl

app = typer.Typer(
    help="Tabular lifelong reinforcement learning in JAX.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_DAMAGED_ENTRY = r"Error reading persistent compilation cache entry for '(\w+)'"

Seeds = Annotated[int | None, typer.Option(help="How many seeds, in place of the default.")]
Folder = Annotated[Path, typer.Argument(help="A folder of stored results.")]


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help='A figure, such as lipschitz-1; "all"; or "list".')] = "list",
    out: Annotated[Path, typer.Option(help="The folder for pictures, tables and data.")] = Path("figures"),
    seeds: Seeds = None,
) -> None:
    """Reproduce a figure, and print its table."""
    _cache_compilations()
    figures = lrl.papers.FIGURES
    if name == "list":
        print("\n".join(f"{key:21}{figure.title} ({figure.seeds} seeds)" for key, figure in figures.items()))
        return
    for key in figures if name == "all" else [name]:
        table = lrl.papers.reproduce(key, out, seeds)
        print(f"{figures[key].title}\n{lrl.analysis.Table(table)}\nWrote {out / key}*\n", flush=True)


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="An experiment in TOML.")],
    out: Annotated[Path | None, typer.Option(help="By default the file's `out`, or results/ and its name.")] = None,
    seeds: Seeds = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file, and print the job's size.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Compute every Nth seed from the Ith.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    driver: Annotated[str | None, typer.Option(help="sequential or vmap; by default what suits the device.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="The most seeds in one stored batch.")] = None,
) -> None:
    """Run an experiment file, or resume it."""
    from jaxlrl import api, machine
    from jaxlrl.execution import runner, sizing
    from jaxlrl.experiment import definition, files

    _cache_compilations()
    experiment, how = files.read(file)
    given: dict[str, Any] = {
        "out": out,
        "seeds": seeds,
        "shard": shard,
        "client": scheduler,
        "driver": driver,
        "batch_size": batch_size,
    }
    defaults: dict[str, Any] = {"out": Path("results", file.stem), "seeds": 1}
    how = defaults | how | {k: v for k, v in given.items() if v is not None}
    if dry_run:
        size = sizing.estimate(experiment, len(definition.parse_seeds(how["seeds"], shard)[1]))
        working = runner.working_memory(experiment, how.get("driver"))
        print(f"runs    {size.runs:,}\nsteps   {size.steps:,} at most")
        print(f"memory  {machine.size(working)} to compute, {machine.size(size.memory)} to hold all results")
        print(f"disk    {machine.size(size.disk)} in {how['out']}")
        return
    print(f"{_tables(api.execute(experiment, **how))}\nResults are in {how['out']}")


@app.command()
def plot(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(help="The folder for the pictures; by default the same.")] = None,
    measure: Annotated[
        str, typer.Option(help="discounted_return, reward, regret or reward_regret.")
    ] = "discounted_return",
    relative_to: Annotated[str | None, typer.Option(help="An agent to divide the learning curves by.")] = None,
    format: Annotated[str, typer.Option(help="png, pdf or svg.")] = "png",
) -> None:
    """Draw stored results, and print their table."""
    results, out = lrl.load(folder), out or folder
    pictures = lrl.plot.overview(results, measure, relative_to)
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in pictures.items():
        picture.savefig(out / f"{name}.{format}", dpi=150)
    print(f"{_tables(results)}\nWrote {', '.join(pictures)} to {out}")


@app.command()
def export(folder: Folder, file: Annotated[Path, typer.Argument(help="The CSV file to write.")]) -> None:
    """Write stored results as tidy CSV."""
    lrl.to_csv(lrl.load(folder), file)


def main() -> None:
    """Runs a command. Bad input ends in one line and status 1, and Ctrl-C ends at once with status 130."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # Imports and tracing make millions of objects and little garbage.
    gc.set_threshold(200_000)
    try:
        app()
    except (ValueError, TypeError, OSError, MemoryError, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    except SystemExit as ending:
        if ending.code == 130:
            print("\nStopped. Finished batches are kept, and the same command resumes.", file=sys.stderr, flush=True)
            # A compiled call cannot be interrupted, and Python would wait for its thread.
            os._exit(130)
        gc.freeze()  # Collecting them at exit would take longer than many a command.
        raise


def _cache_compilations() -> None:
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxlrl") / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    folder, show = Path(jax.config.values["jax_compilation_cache_dir"]), warnings.showwarning

    def repair_or_show(message: Any, *args: Any, **options: Any) -> None:
        """JAX never replaces an entry that it cannot read, and names only its function. It writes one that is gone."""
        if not (damaged := re.match(_DAMAGED_ENTRY, str(message))):
            return show(message, *args, **options)
        for entry in folder.glob(f"{damaged[1]}-*-cache"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _DAMAGED_ENTRY)
    warnings.showwarning = repair_or_show


def _tables(results: Any) -> str:
    audit = [lrl.analysis.audit(results)] if "violation_rate" in results else []
    return "\n\n".join(map(repr, [lrl.analysis.summary(results), *audit]))
