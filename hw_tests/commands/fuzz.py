import tempfile
from pathlib import Path

import click

from fleetlink.errors import UserError


@click.command()
@click.option("--seconds", type=click.IntRange(1), default=120, show_default=True)
@click.option(
    "--corpus", type=click.Path(file_okay=False, path_type=Path), help="Keeps the inputs for a later run."
)
def command(seconds: int, corpus: Path | None) -> None:
    """Fuzz a running head and EPC with atheris. An input that breaks one is saved as crash-*."""
    try:
        import atheris
    except ModuleNotFoundError:
        raise UserError("this needs atheris: pip install atheris") from None

    with atheris.instrument_imports(include=["agent", "ch_daemon", "epc_server", "fleetlink"]):
        from hw_tests.chaos.fuzzing import FuzzTargets

    corpus = corpus or Path(tempfile.mkdtemp(prefix="vehicle-hil-corpus-"))
    corpus.mkdir(parents=True, exist_ok=True)
    targets = FuzzTargets()
    for number, sample in enumerate(targets.samples()):
        (corpus / f"sound-{number}").write_bytes(sample)
    atheris.Setup(["fuzz", str(corpus), f"-max_total_time={seconds}", "-max_len=4096"], targets.feed)
    atheris.Fuzz()
