"""Train a network of your own, and use the result as any other model.

python custom_network.py TRAINING_SCANS SCAN_TO_UPSCALE MODEL.keras EPOCHS STEPS_PER_EPOCH
"""

import sys

import keras
from keras import layers

import mrisr_tf

training_scans, scan, model_file = sys.argv[1:4]
epochs, steps = map(int, sys.argv[4:])
keras.utils.set_random_seed(0)

# Any network from a zero-filled image to a restored one will do, if it takes any size.
image = keras.Input((None, None, 1), name="image")
features = layers.Conv2D(16, 5, padding="same", activation="relu")(image)
features = layers.Conv2D(16, 3, padding="same", activation="relu")(features)
detail = layers.Conv2D(1, 3, padding="same", kernel_initializer="zeros")(features)
model = mrisr_tf.models.build_model(keras.Model(image, layers.Add()([image, detail])))

# The whole model trains on whole slices, through data consistency.
model.compile(
    keras.optimizers.Adam(0.002),
    mrisr_tf.losses.RootMeanSquare(),
    metrics=[mrisr_tf.metrics.PSNR(), mrisr_tf.metrics.SSIM()],
)
slices = mrisr_tf.data_pipeline.make_dataset(training_scans, factor=2)
model.fit(slices, epochs=epochs, steps_per_epoch=steps, shuffle=False)
model.save(model_file)

result = mrisr_tf.upscale(scan, factor=2, model=keras.saving.load_model(model_file))
print(f"{scan} upscales to {result.shape}; `mrisr evaluate` and `export` take {model_file} too.")
