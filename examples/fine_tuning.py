"""Fine-tune the shipped model on your own scans with stock Keras, and save a model directory.

python fine_tuning.py TRAINING_SCANS VALIDATION_SCANS MODEL_DIRECTORY EPOCHS STEPS_PER_EPOCH
"""

import sys

import keras

import mrisr_tf
from mrisr_tf.training import ConvolutionMuon, Dashboard, ValidationGain, WarmUpAndDecay

training_scans, validation_scans, directory = sys.argv[1:4]
epochs, steps = map(int, sys.argv[4:])
keras.utils.set_random_seed(0)

model = mrisr_tf.load_model("fast")
network, prepare = model.get_layer("network"), model.get_layer("prepare")
validation = ValidationGain(model, validation_scans)
before = validation.measure()["val_gain_db"]

network.compile(ConvolutionMuon(), mrisr_tf.losses.RootMeanSquare())
history = network.fit(
    mrisr_tf.data_pipeline.make_dataset(training_scans, patch_size=48, prepare=prepare),
    epochs=epochs,
    steps_per_epoch=steps,
    shuffle=False,
    callbacks=[
        WarmUpAndDecay(learning_rate=0.0003, steps=epochs * steps),
        validation,
        Dashboard(f"{directory}/logs", validation),
    ],
)
print(f"{before:+.2f} dB before, {history.history['val_gain_db'][-1]:+.2f} dB after")

# Unlike a bare .keras file, a directory holds a .tflite too, so upscaling needs no TensorFlow.
mrisr_tf.export.save_model(model, directory)
