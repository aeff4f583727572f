"""Self-contained HTML pages. They hold pixels, numbers and our own record, and no header text."""

import base64
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf._utils.limits import format_shape
from mrisr_tf.inference.description import describe_acquisition, list_warnings
from mrisr_tf.inference.plan import Plan
from mrisr_tf.report.orientation import has_orientation
from mrisr_tf.report.views import render_views
from mrisr_tf.scan import ScanBase

# Real scans measure up to 1.9%, or 3.9% if the scanner zero-filled them twofold. Losing half of
# their lines gives over 5%.
MAX_USUAL_MISMATCH_PERCENT = 5

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mrisr_tf.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["MAX_USUAL_MISMATCH_PERCENT"] = MAX_USUAL_MISMATCH_PERCENT
_TEMPLATES.filters["grid"] = format_shape
_TEMPLATES.filters["link"] = lambda path: quote(os.fsencode(path))
_TEMPLATES.filters["png"] = lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}"
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def write_scan_report(path: Path, plan: Plan, restored: ScanBase, **values: Any) -> None:
    """Write the page of one upscaled scan.

    Args:
        path: The HTML file to write.
        plan: What was done.
        restored: The result on the plan's grid, whose first volume is shown.
        **values: The page's `title`, the `output` that is saved, its sidecar's `record`, and the
            result of `run_self_check` as `check`.
    """
    scan = replace(plan.scan, has_geometry=has_orientation(plan.scan))
    write_page(
        path,
        "scan.html",
        plan=plan,
        gaining_axes=[axis for axis in range(3) if plan.shape[axis] > plan.bands[axis]],
        losing_axes=[axis for axis in range(3) if plan.shape[axis] < plan.bands[axis]],
        warnings=list_warnings(plan),
        fields=describe_acquisition(scan, plan.acquisition),
        views=render_views(plan, restored.first_volume),
        **values,
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the file `template` of `templates/` with `values`, as text, and write it to `path`."""
    page = _TEMPLATES.get_template(template).render(values)
    # A file's name need not be valid Unicode.
    write_bytes_atomically(path, page.encode("utf-8", "replace"))
