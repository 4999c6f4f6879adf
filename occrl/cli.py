"""The command line. Each command imports what it needs, so `--help` does not wait for torch."""

import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

__all__ = ["main"]

app = typer.Typer(
    help="Learn disentangled representations of images, and score them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path | None, typer.Option(help="A file or a folder, for presets that read data.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a file that occrl did not write.")]


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Print notes, and print warnings without the line of code that gave them."""
    from occrl.io import LOGGER

    LOGGER.addHandler(handler := logging.StreamHandler())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("default", module="occrl")
            warnings.showwarning = lambda message, *_: LOGGER.warning("Warning: %s", message)
            yield
    finally:
        LOGGER.removeHandler(handler)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Report what the user can mend without a traceback."""
    from occrl.io import MissingExtraError
    from occrl.training import TrainingDivergedError, TrainingInterrupted

    try:
        with _plain_messages():
            yield
    except TrainingInterrupted as interruption:
        # The interruption may be that nobody is reading any more.
        with suppress(OSError):
            typer.echo(f"Interrupted: {interruption}", err=True)
        raise typer.Exit(128 + interruption.signal) from None
    except (ValueError, OSError, TrainingDivergedError, MissingExtraError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except (MemoryError, RuntimeError) as error:
        # Torch has no class for running out of memory on a CPU.
        if isinstance(error, RuntimeError) and not re.search(
            "(out of|allocate) memory", str(error)
        ):
            raise
        typer.echo("Error: out of memory; lower train.batch_size or the image size", err=True)
        raise typer.Exit(1) from None


@app.command()
def train(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="PRESET|FILE.toml",
            help="What to train; see `occrl info`. By default balls, or the resumed run's preset.",
        ),
    ] = None,
    data: Data = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default, a new one under runs/.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the configuration's.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="As in scene.objects=4. May be repeated."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run from its last checkpoint.")
    ] = False,
) -> None:
    """Train a model, score it, and write a run folder with a report."""
    from occrl.config import parse_assignment
    from occrl.runs import run_training

    with _plain_errors():
        overrides = dict(map(parse_assignment, settings or []))
        finished = run_training(source, data, out, seed, overrides, resume)
    for headline in finished.headlines:
        typer.echo(f"{headline.label:<9} {headline.value:<7} ({headline.note})")
    if finished.headlines:
        typer.echo(f"Report    {finished.run.report}")
    for warning in finished.warnings:
        typer.echo(f"Warning: {warning}", err=True)


@app.command("eval")
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    data: Data = None,
    tracks: Annotated[Path | None, typer.Option(help="The table, if the data is a video.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Of that table, as in data.first_frame=1."),
    ] = None,
) -> None:
    """Score a trained model on held-out data, and print the scores as JSON."""
    from occrl import runs
    from occrl.config import parse_assignment

    with _plain_errors():
        overrides = dict(map(parse_assignment, settings or []))
        scores = runs.evaluate(run, data=data, tracks=tracks, overrides=overrides)
    typer.echo(json.dumps(scores, indent=2))


@app.command()
def encode(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    images: Annotated[
        Path, typer.Argument(help="An image, a folder, a video, a stack, an .npy or an .npz.")
    ],
    out: Annotated[Path, typer.Option(help="An .npz, a .csv, or a .txt in MOTChallenge's format.")],
    masks: Annotated[bool, typer.Option(help="Whether an .npz holds the slots' masks.")] = True,
    seed: Annotated[int, typer.Option(min=0, help="Of the slots' starting noise.")] = 0,
    force: Force = False,
) -> None:
    """Write the latents of images: each slot's properties and track, or the two features."""
    from occrl.runs import encode_files

    with _plain_errors():
        count = encode_files(run, images, out, masks=masks, seed=seed, force=force)
    typer.echo(f"Wrote {out}, from {count:,} images")


@app.command()
def transfer(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    varying: Annotated[
        Path, typer.Option(metavar="IMAGES", help="Sources of the varying factor, such as pose.")
    ],
    common: Annotated[
        Path, typer.Option(metavar="IMAGES", help="Sources of the common factor, such as identity.")
    ],
    out: Annotated[
        Path, typer.Option(help="A .png for every combination; .npy or .npz for pair by pair.")
    ],
    force: Force = False,
) -> None:
    """Combine the factors of images. IMAGES is whatever `occrl encode` reads."""
    from occrl.runs import transfer_files

    with _plain_errors():
        transfer_files(run, varying, common, out, force)
    typer.echo(f"Wrote {out}")


@app.command()
def render(
    meshes: Annotated[Path, typer.Argument(help="A folder of meshes, searched at any depth.")],
    out: Annotated[Path, typer.Option(help="The folder for the views.")],
    views: Annotated[int, typer.Option(help="Evenly spaced azimuths.")] = 24,
    elevation: Annotated[float, typer.Option(help="In degrees.")] = 15.0,
    size: Annotated[int, typer.Option(help="Of an image, in pixels.")] = 128,
    box: Annotated[
        int | None, typer.Option(help="Side of the square that an object fits; 100 in 128.")
    ] = None,
) -> None:
    """Render meshes from all around, for the cars and chairs presets. Run it again to resume."""
    from rich.progress import Progress

    from occrl.config import override
    from occrl.data import Turntable, render_meshes

    with _plain_errors(), Progress(transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("Rendering")
        box = round(size * 100 / 128) if box is None else box
        camera = {"views": views, "elevation": elevation, "size": size, "box": box}
        rendered = render_meshes(
            meshes,
            out,
            override(Turntable(), camera),
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    for path, reason in rendered.skipped.items():
        typer.echo(f"Skipped {path}: {reason}", err=True)
    typer.echo(f"Rendered {len(rendered.names)} meshes in {out}; skipped {len(rendered.skipped)}")
    if not rendered.names:
        raise typer.Exit(1)


@app.command()
def reproduce(
    name: Annotated[str, typer.Argument(help="The experiment; see `occrl info`.")],
    out: Annotated[
        Path, typer.Option(help="The folder for results and runs. Experiments in one share runs.")
    ] = Path("runs/reproduce"),
    quick: Annotated[
        bool, typer.Option("--quick", help="Shorten every run, to check the pipeline.")
    ] = False,
    data: Data = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            help="How many seeds to train, for the first paper's experiments; 3 by default."
        ),
    ] = None,
) -> None:
    """Reproduce a table or figure of the papers. Run it again to resume."""
    from occrl import experiments

    with _plain_errors():
        page = experiments.reproduce(name, out, quick=quick, data=data, seeds=seeds)
    typer.echo(page.read_text(encoding="utf-8"))
    typer.echo(f"Results  {page}")


@app.command()
def info() -> None:
    """List versions, devices, active kernels, presets and experiments."""
    from occrl._diagnostics.facts import aligned, facts
    from occrl.experiments import EXPERIMENTS
    from occrl.runs import PRESETS

    offered = {"presets": ", ".join(PRESETS), "experiments": ", ".join(EXPERIMENTS)}
    typer.echo(aligned(facts() | offered))


@app.command()
def check() -> None:
    """Run each kernel against its oracle on each device, and print what a bug report needs."""
    from occrl._diagnostics.runner import check_kernels

    if not check_kernels(typer.echo):
        raise typer.Exit(1)


def main() -> None:
    """Run the `occrl` command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A path need not be text in the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="occrl")
    finally:
        _drop_unwritable_errors()


def _drop_unwritable_errors() -> None:
    """Keep the exit status, which Python replaces with 120 if its last flush fails."""
    try:
        print(end="", file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
