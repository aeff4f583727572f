"""`mrisr demo`."""

from pathlib import Path

from mrisr_tf.cli.options import Argument, define_command
from mrisr_tf.cli.output import escape_control_characters
from mrisr_tf.errors import InputError


@define_command(
    Argument("directory DIR", "For the picture.", type=Path, nargs="?", default=Path("demo"))
)
def demo(directory: Path) -> None:
    """Degrade and restore a real head slice, and save a picture."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; name a directory for the picture.")
    from mrisr_tf.report.demo import FACTOR, run_demo

    directory.mkdir(parents=True, exist_ok=True)
    picture = directory / "mrisr-demo.png"
    before, after = run_demo(picture)
    print(
        f"At x{FACTOR}, zero-filling scores {before:.2f} dB and the model {after:.2f} dB: "
        f"a gain of {after - before:+.2f} dB."
    )
    print(escape_control_characters(f"Saved {picture}"))
