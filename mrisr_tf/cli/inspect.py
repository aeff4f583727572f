"""`mrisr inspect`."""

import json
from pathlib import Path
from typing import Any

from mrisr_tf.cli import options
from mrisr_tf.cli.imports import import_nibabel_alone
from mrisr_tf.cli.output import escape_control_characters, print_table


@options.define_command(options.SOURCE, options.SERIES, options.AS_JSON, *options.PLAN_SETTINGS)
def inspect(
    source: Path, series: str | None = None, as_json: bool = False, **settings: Any
) -> None:
    """Show how a scan was acquired, and what upscale would do with the same options."""
    import_nibabel_alone()
    from mrisr_tf.inference.description import convert_to_json, describe_acquisition, describe_plan
    from mrisr_tf.jobs.files import inspect_file
    from mrisr_tf.jobs.settings import Upscaler

    plan, refusal = inspect_file(source, Upscaler(**settings), series=series)
    if as_json:
        print(json.dumps(convert_to_json(plan) | {"refusal": refusal}, indent=2))
        return
    rows = [(r.name, r.value, r.source) for r in describe_acquisition(plan.scan, plan.acquisition)]
    print_table(("field", "value", "source"), rows, text_columns=3)
    print("\nmrisr upscale:")
    for line in [refusal] if refusal else describe_plan(plan):
        print(f"  {escape_control_characters(line)}")
