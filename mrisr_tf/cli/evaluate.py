"""`mrisr evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from mrisr_tf.cli import options
from mrisr_tf.cli.imports import import_nibabel_alone
from mrisr_tf.cli.options import Argument, define_command
from mrisr_tf.cli.output import print_table
from mrisr_tf.presets.model_directory import DEFAULT_PRESET

# Each column's title, and the field of a score that it shows.
_COLUMNS = {
    "scan": "{scan}",
    "method": "{method}",
    "PSNR dB": "{psnr_db:.2f}",
    "gain dB": "{gain_db:+.2f}",
    "SSIM": "{ssim:.4f}",
    "k-space dB": "{kspace_psnr_db:.2f}",
    "low dB": "{low_band_psnr_db:.2f}",
    "high dB": "{high_band_psnr_db:.2f}",
    "rate": "{resolution_rate:.1%}",
    "true rate": "{true_resolution_rate:.1%}",
}
_BASELINE_HELP = (
    "nearest, linear, cubic, total-variation or zero-filling. May be repeated; the default is all."
)


@define_command(
    Argument("scans SCAN", "Files or directories.", type=Path, nargs="+"),
    options.make_factor_option(),
    Argument("--model NAME|PATH", f"{options.MODEL_HELP} May be repeated.", action="append"),
    Argument("--baseline NAME", _BASELINE_HELP, action="append"),
    options.AS_JSON,
)
def evaluate(
    scans: list[Path],
    factor: Sequence[float] = (2,),
    model: Sequence[str] = (),
    baseline: Sequence[str] = (),
    as_json: bool = False,
) -> None:
    """Degrade high-resolution scans, and score models beside methods that learn nothing."""
    import_nibabel_alone()
    from mrisr_tf.evaluation import scoring
    from mrisr_tf.evaluation.baselines import BASELINES

    scores = scoring.evaluate(
        scans,
        factor=factor,
        models=model or [DEFAULT_PRESET],
        baselines=baseline or list(BASELINES),
    )
    means = scoring.compute_mean_scores(scores)
    if as_json:
        tables = {"scores": scores, "means": means}
        print(json.dumps({key: list(map(asdict, rows)) for key, rows in tables.items()}, indent=2))
        return
    shown = scores + means if len(scores) > len(means) else scores
    cells = [[cell.format(**asdict(score)) for cell in _COLUMNS.values()] for score in shown]
    print_table(list(_COLUMNS), cells, text_columns=2)
