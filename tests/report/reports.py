"""Writing small reports, and reading their text and pictures without a browser."""

import base64
import html
import io
import re

import numpy as np
from PIL import Image

import mrisr_tf
from tests.jobs.study.scans import write_scan


def write_report(directory, source, *, like=None, **options):
    """Upscale `source`, a path or the voxels of an oblique NIfTI, and return the page's path."""
    if isinstance(source, np.ndarray):
        source = write_scan(directory / "in.nii", source)
    page, upscaler = directory / "page.html", mrisr_tf.Upscaler(**options)
    mrisr_tf.upscale_file(source, directory / "out.nii", upscaler, report=page, like=like)
    return page


def read_pictures(page, kind):
    found = re.findall(f'class="(?:layer )?{kind}"[^,]*,([^"]*)', page.read_text())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(data))), float) for data in found]


def read_texts(page, tag, attribute=""):
    """Return the text of each `tag` element whose opening tag contains `attribute`."""
    found = re.findall(f"<{tag}\\b[^>]*?{attribute}[^>]*>(.*?)</{tag}>", page.read_text(), re.S)
    return [html.unescape(" ".join(re.sub("<[^>]*>", " ", text).split())) for text in found]


def read_paragraph(page, name):
    (text,) = read_texts(page, "p", f'id="{name}"')
    return text


def read_slice_titles(page):
    """Return the plane and the index of each slice."""
    found = re.findall(r"<h2>([\w ]+), slice (\d+) of", page.read_text())
    return [(plane, int(number) - 1) for plane, number in found]
