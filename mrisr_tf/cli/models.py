"""`mrisr models`."""

from mrisr_tf.cli.options import define_command
from mrisr_tf.cli.output import print_table
from mrisr_tf.presets.model_directory import DEFAULT_PRESET, list_presets


@define_command()
def models() -> None:
    """List the models that ship in the package."""
    rows = [
        (
            f"{name} (default)" if name == DEFAULT_PRESET else name,
            str(directory.path / "README.md"),
            f"{directory.read_manifest()['parameters']:,}",
        )
        for name, directory in list_presets().items()
    ]
    print_table(("name", "model card", "parameters"), rows, text_columns=2)
