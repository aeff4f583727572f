"""Upscale a stack of slices with nothing but NumPy and LiteRT (`pip install ai-edge-litert`).

python tflite_client.py model-float32.tflite slices.npy upscaled.npy FACTOR
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter

model_file, input_file, output_file, factor = sys.argv[1:]

# (slice, row, column), on any intensity scale. The model does its own scaling and Fourier work.
slices = np.ascontiguousarray(np.load(input_file), np.float32)
size = np.rint(np.multiply(slices.shape[1:], float(factor))).astype(np.int32)

upscale = Interpreter(model_file).get_signature_runner("serving_default")
# One slice a call keeps memory small. The result is the same for any batch.
upscaled = np.concatenate(
    [upscale(slices=image[np.newaxis], size=size)["slices"] for image in slices]
)

np.save(output_file, upscaled)
print(f"{slices.shape} -> {upscaled.shape}")
