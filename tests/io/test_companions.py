"""Sidecars, .bval and .bvec."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mrisr_tf import io
from mrisr_tf.errors import InputError
from tests.io.dicom_files import PATIENT
from tests.phantoms import nifti

B_VALUES = np.array([0, 1000, 1000, 2000])
B_VECTORS = np.array([[0, 1, 0, 0.6], [0, 0, -1, 0.8], [0, 0, 0, 0]])
EPI = {
    "EchoTime": 0.03,
    "PhaseEncodingDirection": "j-",
    "EffectiveEchoSpacing": 0.001,
    "SliceTiming": [0, 0.5, 1],
    "SliceThickness": 4,
    "AcquisitionMatrixPE": 8,
    "ReconMatrixPE": 12,
}


@pytest.fixture
def source(tmp_path):
    nifti(np.ones((10, 12, 3, 4), np.float32), np.eye(4)).to_filename(tmp_path / "in.nii")
    return tmp_path / "in.nii"


def load_with_sidecar(source, fields):
    source.with_suffix(".json").write_text(json.dumps(fields))
    return io.load(source)


def save_and_read_fields(scan, directory, shape):
    result = scan.replace_grid(np.ones((*shape, 4), np.float32))
    io.save(result, directory / "out.nii.gz", provenance={"Operation": "upscale"})
    return json.loads((directory / "out.json").read_text())


def test_only_listed_fields_with_safe_values_are_carried(source, tmp_path):
    names = ("PatientName", "SeriesDescription", "Manufacturer", "FlipAngle", "ScanningSequence")
    fields = dict.fromkeys(names, PATIENT) | {"PatientWeight": 70, "EchoTime": 0.03}
    scan = load_with_sidecar(
        source, fields | {"InversionTime": [PATIENT], "SequenceVariant": "SK\\SP"}
    )
    assert save_and_read_fields(scan, tmp_path, (10, 12, 3)) == {
        "EchoTime": 0.03,
        "SequenceVariant": "SK\\SP",
        "Operation": "upscale",
    }


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((20, 24, 3), {"TotalReadoutTime": 0.023, "SliceTiming": [0, 0.5, 1], "SliceThickness": 4}),
        ((20, 12, 6), {"EffectiveEchoSpacing": 0.001}),
    ],
)
def test_fields_follow_the_grid(shape, expected, source, tmp_path):
    fields = save_and_read_fields(load_with_sidecar(source, EPI), tmp_path, shape)
    for unchanged in ("EchoTime", "PhaseEncodingDirection", "Operation"):
        del fields[unchanged]
    assert fields == expected


def test_the_acquired_matrix_applies_to_the_phase_axis(source):
    assert load_with_sidecar(source, EPI).acquired_lines == (None, 8, None)
    assert load_with_sidecar(source, EPI | {"ReconMatrixPE": 16}).acquired_lines is None
    reoriented_by_dcm2niix = {
        "PhaseEncodingDirection": "i",
        "ImageOrientationPatientDICOM": [0, 1, 0, 0, 0, -1],
        "InPlanePhaseEncodingDirectionDICOM": "ROW",
    }
    assert load_with_sidecar(source, EPI | reoriented_by_dcm2niix).acquired_lines == (None, 8, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_sidecar_from_windows_is_read(encoding, source):
    text = '{"InstitutionName": "Hôpital\tNord", "MRAcquisitionType": "2D"}\r\n'
    source.with_suffix(".json").write_text(text, encoding)
    assert io.load(source).encoding == "2D"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"EchoTime": 1,}', "not readable JSON"),
        ("[]", "not a BIDS sidecar"),
        ('{"SliceThickness": "Hidden"}', "number of mm"),
    ],
)
def test_a_broken_sidecar_is_named(text, cause, source, get_load_error):
    source.with_suffix(".json").write_text(text)
    assert cause in get_load_error(source)


@pytest.mark.parametrize(
    ("arrange", "style"),
    [
        (np.atleast_2d, {}),
        (np.transpose, {"delimiter": "\t", "newline": "\r\n", "encoding": "utf-8-sig"}),
        (np.atleast_2d, {"delimiter": ", "}),
    ],
)
def test_gradients_are_carried_in_fsl_s_layout(arrange, style, source, tmp_path):
    np.savetxt(source.with_suffix(".bval"), arrange(B_VALUES), **style)
    np.savetxt(source.with_suffix(".bvec"), arrange(B_VECTORS), **style)
    save_and_read_fields(io.load(source), tmp_path, (20, 24, 3))
    assert (tmp_path / "out.bval").read_text() == "0 1000 1000 2000\n"
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out.bvec"), B_VECTORS)


@pytest.mark.parametrize(
    ("text", "cause"), [("0 1000", "need 1 x 4"), ("0 a b c", "not a table"), ("0,5 1,5", "table")]
)
def test_gradients_that_do_not_fit_are_named(text, cause, source, get_load_error):
    source.with_suffix(".bval").write_text(text)
    assert cause in get_load_error(source)


def test_the_slice_axis_follows_the_scanner_s_plane_and_not_a_stale_number(source):
    image = nifti(np.ones((10, 12, 3), np.float32), np.eye(4))
    image.header.set_dim_info(slice=2)
    image.to_filename(source)
    assert (
        load_with_sidecar(source, {"ImageOrientationPatientDICOM": [0, 1, 0, 0, 0, -1]}).slice_axis
        == 0
    )


def test_the_readout_axis_gets_a_matrix_too(source):
    assert load_with_sidecar(source, EPI | {"BaseResolution": 7}).acquired_lines == (7, 8, None)
    assert load_with_sidecar(source, EPI | {"AcquisitionMatrixPE": 6}).acquired_lines == (
        5,
        6,
        None,
    )


def test_slice_timing_goes_with_the_slices_on_any_axis(source, tmp_path):
    scan = replace(load_with_sidecar(source, {"SliceTiming": [0.1] * 12}), slice_axis=1)
    assert "SliceTiming" in scan.replace_grid(np.ones((20, 12, 6, 4), np.float32)).fields
    assert "SliceTiming" not in save_and_read_fields(scan, tmp_path, (10, 24, 3))


def test_the_schema_decides_which_fields_are_carried(source, tmp_path):
    carried = {
        "MTOffsetFrequency": 1200,
        "NumberShots": [88, 176],
        "SpoilingType": "RF",
        "ArterialSpinLabelingType": "PCASL",
        "PulseSequenceType": "Gradient Echo EPI",
        "ParallelAcquisitionTechnique": "GRAPPA",
    }
    dropped = {
        "DeviceSerialNumber": 45160,
        "StationName": "Hidden",
        "MTPulseShape": "Hidden",
        "CoilCombinationMethod": "Hidden",
        "Resolution": "2 mm",
        "InjectedMass": 5,
        "EchoTime": {"Hidden": 1},
    }
    fields = save_and_read_fields(
        load_with_sidecar(source, carried | dropped), tmp_path, (20, 24, 3)
    )
    assert fields == carried | {"Operation": "upscale"}


def test_readout_time_follows_a_phase_axis_without_polarity(source, tmp_path):
    scan = load_with_sidecar(source, {"PhaseEncodingAxis": "i", "TotalReadoutTime": 0.09})
    assert save_and_read_fields(scan, tmp_path, (31, 12, 3))["TotalReadoutTime"] == pytest.approx(
        0.3
    )


@pytest.mark.parametrize(
    ("shape", "fields", "expected"),
    [
        ((16, 16), {"AcquisitionMatrixPE": 8, "BaseResolution": 8}, (8, 8, None)),
        ((16, 20), {"AcquisitionMatrixPE": 7, "Interpolation2D": 1}, (7, 10, None)),
        ((16, 16), {"AcquisitionMatrixPE": 12, "BaseResolution": 16}, None),
    ],
)
def test_a_matrix_needs_no_phase_direction_if_unambiguous(shape, fields, expected, source):
    nifti(np.ones((*shape, 3), np.float32), np.diag([1, 1, 5, 1])).to_filename(source)
    assert load_with_sidecar(source, fields | {"ReconMatrixPE": 16}).acquired_lines == expected


@pytest.mark.parametrize("codes", [["ORIGINAL", "primary", "P"], "ORIGINAL\\PRIMARY\\P"])
def test_the_name_and_image_type_are_read_and_never_written(codes, source, tmp_path):
    scan = load_with_sidecar(source.rename(tmp_path / "Hidden.nii"), {"ImageType": codes})
    assert (scan.name, scan.image_type_codes) == ("Hidden", ("ORIGINAL", "PRIMARY", "P"))
    assert save_and_read_fields(scan, tmp_path, (10, 12, 3)) == {"Operation": "upscale"}


def write_dataset(root, image, texts):
    """A BIDS dataset with `image` linked at the first path of `texts`, as DataLad stores it."""
    for name, text in ({"dataset_description.json": "{}"} | texts).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(image) if text is None else (root / name).write_text(text)
    return root / next(iter(texts))


def test_the_most_specific_inherited_file_takes_precedence(source, tmp_path, monkeypatch):
    texts = {
        "sub-1/ses-a/dwi/sub-1_ses-a_acq-x_dwi.nii": None,
        "sub-1/ses-a/dwi/sub-1_ses-a_acq-x_dwi.json": '{"FlipAngle": 3}',
        "dwi.json": '{"EchoTime": 1, "FlipAngle": 1, "DwellTime": 1}',
        "acq-x_dwi.json": '{"EchoTime": 2, "FlipAngle": 2}',
        "acq-y_dwi.json": '{"DwellTime": 9}',
        "T1w.json": '{"InversionTime": 9}',
        "dwi.bval": "9 9 9 9",
        "sub-1/sub-1_dwi.bval": "0 1 2 3",
    }
    path = write_dataset(tmp_path / "bids", source, texts)
    monkeypatch.chdir(path.parent)
    scan = io.load(path.name, streamed=True)
    assert scan.fields == {"DwellTime": 1, "EchoTime": 2, "FlipAngle": 3}
    assert scan.b_values.tolist() == [0, 1, 2, 3]
    assert len(io.CompanionFinder().find(path).paths) == 4
    with pytest.raises(InputError, match=r"would share dwi\.json with the input"):
        io.check_output(tmp_path / "bids" / "dwi.nii", path, overwrite=True)


def test_a_finder_lists_each_directory_once(source, tmp_path, monkeypatch):
    texts = {f"sub-{n}/anat/sub-{n}_T1w.nii": None for n in range(20)}
    write_dataset(tmp_path / "bids", source, texts | {"T1w.json": "{}"})
    listed, iterate = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path) or iterate(path))
    finder = io.CompanionFinder()
    assert all(finder.find(tmp_path / "bids" / name).sidecars for name in texts)
    assert len(listed) == len(set(listed)) == 41


@pytest.mark.parametrize(("name", "count"), [("data.nii", 4), ("dti.nii", 4), ("grad_dev.nii", 9)])
def test_bvals_and_bvecs_apply_to_the_series_that_they_fit(name, count, tmp_path):
    nifti(np.ones((4, 4, 3, count), np.float32)).to_filename(tmp_path / name)
    np.savetxt(tmp_path / "bvals", B_VALUES[None])
    np.savetxt(tmp_path / "bvecs", B_VECTORS)
    expected = B_VECTORS if count == 4 else None
    np.testing.assert_array_equal(io.load(tmp_path / name).b_vectors, expected)


@pytest.mark.parametrize("name", ["asl.json", "sub-1/sub-1_aslcontext.tsv", "sub-1/sub-1_asl.bvec"])
def test_a_companion_that_was_not_fetched_is_an_error(name, source, tmp_path, get_load_error):
    path = write_dataset(tmp_path / "bids", source, {"sub-1/sub-1_asl.nii": None})
    (tmp_path / "bids" / name).symlink_to("annex/key")
    assert f"{name} is a dangling link" in get_load_error(path)


def test_an_asl_context_is_carried_without_its_other_columns(source, tmp_path, get_load_error):
    path = source.rename(tmp_path / "a_asl.nii")
    rows = ["note\tvolume_type", *(f"Hidden\t{kind}" for kind in ("label", "control") * 2), ""]
    (tmp_path / "a_aslcontext.tsv").write_text("\r\n".join(rows), "utf-8-sig")
    for name, context in {"b_asl.nii": "b_aslcontext.tsv", "c.nii": "c.aslcontext.tsv"}.items():
        io.save(io.load(path), tmp_path / name)
        assert (tmp_path / context).read_text() == "volume_type\n" + "label\ncontrol\n" * 2
        assert io.load(tmp_path / name).volume_types == ("label", "control") * 2
    (tmp_path / "a_aslcontext.tsv").write_text("volume_type\nHidden\n")
    assert "with 4 values" in get_load_error(path)


def test_companions_with_upper_case_extensions_are_read(source):
    source.with_suffix(".BVAL").write_text("0 1 2 3")
    source.with_suffix(".JSON").write_text('{"EchoTime": 0.1}')
    scan = io.load(source.rename(source.with_suffix(".NII")))
    assert (scan.b_values.tolist(), scan.fields) == ([0, 1, 2, 3], {"EchoTime": 0.1})
