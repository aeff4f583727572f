"""Train a U-Net on patches with stock Keras, then score it on other scans.

python from_scratch.py TRAINING_SCANS VALIDATION_SCANS MODEL.keras EPOCHS STEPS_PER_EPOCH
"""

import sys

import keras

import mrisr_tf
from mrisr_tf.training import ConvolutionMuon, ValidationGain, WarmUpAndDecay

training_scans, validation_scans, model_file = sys.argv[1:4]
epochs, steps = map(int, sys.argv[4:])
keras.utils.set_random_seed(0)

# The model zero-fills, calls the network and enforces data consistency.
network = mrisr_tf.models.build_unet(widths=(16, 32), blocks=(1, 1), context=True)
model = mrisr_tf.models.build_model(network)

network.compile(ConvolutionMuon(), mrisr_tf.losses.RootMeanSquare())
network.fit(
    mrisr_tf.data_pipeline.make_dataset(training_scans, patch_size=48),
    epochs=epochs,
    steps_per_epoch=steps,
    shuffle=False,
    callbacks=[
        WarmUpAndDecay(learning_rate=0.01, steps=epochs * steps),
        ValidationGain(model, validation_scans),
        keras.callbacks.EarlyStopping(
            "val_gain_db", mode="max", patience=5, restore_best_weights=True
        ),
    ],
)
model.save(model_file)

for score in mrisr_tf.evaluate(validation_scans, factor=2, models=[model_file]):
    print(f"{score.scan}, {score.method}: {score.gain_db:+.2f} dB")
