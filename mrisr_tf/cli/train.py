"""`mrisr train`."""

import sys
from pathlib import Path

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.cli.options import MODEL_HELP, Argument, define_command
from mrisr_tf.cli.output import escape_control_characters, print_stderr


@define_command(
    Argument("scans SCANS", "A directory of high-resolution scans.", type=Path),
    Argument("run RUN", "The directory to write or resume.", type=Path),
    Argument(
        "--recipe NAME|FILE",
        "A named recipe or a TOML file. The default is fast, or with --from that model's "
        "own, with fewer steps and a lower learning rate.",
    ),
    Argument("--from NAME|PATH", f"Fine-tune. {MODEL_HELP}", dest="start"),
    Argument("--minutes N", "Fit the schedule into this much time.", type=float),
)
def train(
    scans: Path,
    run: Path,
    recipe: str | None = None,
    start: str | None = None,
    minutes: float | None = None,
) -> None:
    """Train a model on high-resolution scans."""
    from mrisr_tf import io
    from mrisr_tf.presets.recipe import choose_recipe

    settings, found = choose_recipe(recipe, start=start), io.find_scans(scans)
    if sys.stderr.isatty():
        print_stderr("Reading the scans. After a stop, the same command resumes.")
    import_tensorflow()
    from mrisr_tf import training
    from mrisr_tf.training.distribution import is_chief

    state = training.train(found, run, recipe=settings, start=start, minutes=minutes)
    print(
        f"Validation gain over zero-filling: {state.start_gain_db:+.2f} dB before, "
        f"{state.best_gain_db:+.2f} dB after."
    )
    if state.best_epoch == 0:
        print("No epoch validated better than the start, so the weights are unchanged.")
    if is_chief():
        print(escape_control_characters(f"Saved {run}; give it to --model."))
