"""Upscaling or fusing a whole study: a BIDS dataset, a directory of scans or a PACS export."""

from mrisr_tf.jobs.study.entries import Outcome
from mrisr_tf.jobs.study.listing import Study
from mrisr_tf.jobs.study.upscaling import UpscalingRun, upscale_study

__all__ = ["Outcome", "Study", "UpscalingRun", "upscale_study"]
