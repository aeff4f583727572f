import numpy as np


def model_inputs(slices, size, *, responses=None, noise=0.0, signed=False):
    """A model's inputs, with one setting for all slices and plain bands by default."""
    rows, columns = responses or map(np.ones, np.minimum(slices.shape[1:], size))
    return {
        "slices": np.asarray(slices, np.float32),
        "size": np.array([size], np.int32),
        "row_response": np.array([rows], np.float32),
        "column_response": np.array([columns], np.float32),
        "noise": np.array([noise], np.float32),
        "signed": np.array([signed]),
    }
