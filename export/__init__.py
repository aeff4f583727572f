"""Models in the formats that other programs run: SavedModel, TF-Serving and TFLite."""

from mrisr_tf.export.exporting import Exported, export_model
from mrisr_tf.export.model_directory import save_model
from mrisr_tf.export.tflite import to_tflite

__all__ = ["Exported", "export_model", "save_model", "to_tflite"]
