"""What each augmentation is worth on a contrast that training never saw.

    python benchmarks/augmentation.py SCANS --left-out T2

Every scan with that text in its name is kept from training. A small network is trained at x2 with
flips alone, with each other augmentation on half of the slices, and with the usual mix. Each is
scored on the left-out scans, and on held-out subjects' scans of the contrasts that it saw.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

from timing import print_header, print_row

from mrisr_tf import io
from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.presets.recipe import Recipe

RECIPE = Recipe(
    widths=(32, 48), blocks=(1, 1), batch_size=16, learning_rate=0.003, factor=2, context=False
)
# Far above the usual probabilities, at which a short run would hardly meet the rarer ones.
PROBABILITY = 0.5


def main(cache: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans")
    parser.add_argument("--left-out", default="T2")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    import_tensorflow()
    import keras

    from mrisr_tf.data_pipeline.augment import AUGMENTATIONS
    from mrisr_tf.data_pipeline.slice_store import SliceStore
    from mrisr_tf.training import ValidationGain, WarmUpAndDecay
    from mrisr_tf.training.building import build_feed, build_trainer, build_untrained_model
    from mrisr_tf.training.validation import split_subjects

    found = io.find_scans(options.scans)
    left_out = [scan for scan in found if options.left_out in scan.name]
    others = [scan for scan in found if scan not in left_out]
    training, held_out = split_subjects(others, fraction=0.15, seed=0)
    model = build_untrained_model(RECIPE)
    store = SliceStore(training, cache)
    untrained = model.get_weights()
    scorers = [ValidationGain(model, scans, factors=[2]) for scans in (held_out, left_out)]

    def measure_gains(probabilities: dict[str, float], seed: int = 0) -> list[str]:
        model.set_weights(untrained)
        trainer = build_trainer(model, RECIPE, store)
        table = {
            name: (probabilities.get(name, 0.0), row[1]) for name, row in AUGMENTATIONS.items()
        }
        with patch.dict(AUGMENTATIONS, table):
            data = build_feed(model, RECIPE, store, seed=seed).data
        rate = WarmUpAndDecay(learning_rate=RECIPE.learning_rate, steps=options.steps)
        trainer.fit(data, steps_per_epoch=options.steps, callbacks=[rate], shuffle=False, verbose=0)
        keras.backend.clear_session()
        return [f"{scorer.measure(trainer)['val_gain_db']:+.2f}" for scorer in scorers]

    print_header(["Augmentation", "Seen contrasts, dB", f"{options.left_out}, left out, dB"])
    print_row(["Flips alone", *measure_gains({"flip": 1.0})])
    print_row(["The same, another seed", *measure_gains({"flip": 1.0}, seed=1)])
    for name in list(AUGMENTATIONS)[1:]:
        print_row([f"`{name}`", *measure_gains({"flip": 1.0, name: PROBABILITY})])
    print_row(
        ["The usual mix", *measure_gains({name: row[0] for name, row in AUGMENTATIONS.items()})]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
