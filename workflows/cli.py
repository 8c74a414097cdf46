"""The `avsd` command line. Each command imports its work late, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from extractors.errors import WeightsError
from pipeline.errors import InputError, StageError
from pipeline.names import Protocol, Stage

app = typer.Typer(
    help="From Charades videos and AVSD dialogs to features, trained models and official scores.",
    epilog="Exit status: 0 done, 1 a stage or a video failed, 2 bad usage or input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The job's TOML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a config key, such as decode.beam=3."),
]
Until = Annotated[Stage, typer.Option(help="Stop after this stage.")]
Force = Annotated[Stage | None, typer.Option(help="Redo this stage and all that depend on it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Make a small corpus and run the whole job on it, offline."""
    from workflows import commands

    commands.demo(folder)


@app.command()
def run(
    config: ConfigFile, until: Until = "report", force: Force = None, overrides: Overrides = None
) -> None:
    """Bring a job's outputs up to date."""
    from workflows import commands

    commands.run(commands.goal_of(config, overrides or [], until, force), until)


@app.command()
def plan(
    config: ConfigFile,
    until: Until = "report",
    force: Force = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Say what `run` would do, and why."""
    from workflows import commands

    commands.plan(commands.goal_of(config, overrides or [], until, force), as_json=as_json)


@app.command()
def extract(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Videos or folders.")],
    workdir: Annotated[Path, typer.Option(metavar="DIR", help="Where the features go.")] = Path(
        "work"
    ),
    features: Annotated[str, typer.Option(metavar="A,B")] = "resnext101,i3d_rgb,vggish",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Extract features from any videos, with no config."""
    from workflows import commands

    commands.extract(paths, workdir, features, overrides or [], as_json=as_json)


@app.command()
def score(
    result: Annotated[Path, typer.Argument(help="Answers in the official result format.")],
    references: Annotated[Path, typer.Argument(help="In the COCO caption or the dialog format.")],
    protocol: Annotated[
        Protocol | None, typer.Option(help="Whose word filter to use. Default: by the references.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give the official scores of any system's answers."""
    from workflows import commands

    commands.score(result, references, protocol, as_json=as_json)


def main() -> None:
    try:
        app()
    except (InputError, WeightsError, StageError, OSError) as error:
        print(f"avsd: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | WeightsError) else 1)
