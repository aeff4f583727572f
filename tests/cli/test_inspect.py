import argparse
import dataclasses
import json

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.cli import options
from tests.jobs.study.scans import SHAPE, names_in, read_json, write_scan
from tests.phantoms import head


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "flair.nii", MRAcquisitionType="2D", SliceThickness=5)


def test_every_setting_has_an_option():
    names = {field.name for field in dataclasses.fields(mrisr_tf.Upscaler)}
    parser = argparse.ArgumentParser()
    for argument in (*options.PLAN_SETTINGS, *options.RUNTIME_SETTINGS):
        parser.add_argument(*argument.names, **argument.keywords)
    assert vars(parser.parse_args([])).keys() == names


def test_inspect_announces_what_upscale_does_and_writes_nothing(mrisr, scan, tmp_path):
    settings = ("--voxel-size", 1.5, "--slice-thickness", 4)
    outcome = mrisr("inspect", scan, *settings)
    assert (outcome.status, names_in(tmp_path)) == (0, {"flair.nii", "flair.json"})
    table, plan = outcome.out.split("mrisr upscale:\n")
    assert all(word in table for word in ("option", "estimate", "4 mm FWHM"))
    announced = mrisr("upscale", scan, tmp_path / "out.nii", *settings).err
    assert all(line.strip() in announced for line in plan.splitlines())
    assert read_json(tmp_path / "out.json")["SliceProfileWidth"] == 4


def test_options_reach_the_acquisition(mrisr, scan):
    arguments = "--slice-axis 0 --image-type map --no-estimate --no-stripe-correction --json"
    printed = json.loads(mrisr("inspect", scan, *arguments.split()).out)
    acquisition = mrisr_tf.inspect_acquisition(
        nib.load(scan), slice_axis=0, image_type="map", estimate=False, stripe_correction=False
    )
    assert (acquisition.slice_axis, acquisition.image_type) == (0, "map")
    assert "estimate" not in acquisition.sources.values()
    assert printed["refusal"] is None
    assert printed["acquisition"]["sources"] == acquisition.sources


def test_inspect_gives_the_cause_of_a_refusal(mrisr, tmp_path):
    phase = write_scan(tmp_path / "gre_ph.nii", np.angle(np.exp(1j * head(SHAPE) / 100)))
    outcome = mrisr("inspect", phase)
    assert (outcome.status, "is a phase image" in outcome.out) == (0, True)
    mrisr("upscale", phase, tmp_path / "out.nii").assert_refused("is a phase image")
    assert mrisr("upscale", phase, tmp_path / "out.nii", "--image-type", "signed").status == 0
