"""Upscaling and degrading an image, a file or a study."""
