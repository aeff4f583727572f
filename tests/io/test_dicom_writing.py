from dataclasses import replace

import numpy as np
import pydicom
import pytest
from nibabel.eulerangles import euler2mat

from mrisr_tf import io
from mrisr_tf.errors import InputError
from tests.io.dicom_files import (
    AFFINE,
    PATIENT,
    VOXELS,
    assert_same_image,
    classic,
    list_dciodvfy_errors,
    make_classic_volumes,
    make_enhanced_series,
    make_item,
    run_dcm2niix,
    write,
)
from tests.io.samples import write_sample
from tests.phantoms import head


@pytest.fixture
def scan(tmp_path):
    return io.load(write_sample("classic", tmp_path))


def save_and_read_images(scan, path, operation="upscale"):
    io.save(scan, path, provenance={"Operation": operation})
    return [pydicom.dcmread(file) for file in sorted(path.iterdir())]


@pytest.mark.parametrize(
    ("shape", "scale", "offset"),
    [((40, 48, 5), 1, 0), ((31, 37, 12), 1e-6, 0), ((40, 24, 5), 1e3, -5e5)],
)
def test_dcm2niix_reads_back_the_same_image(shape, scale, offset, scan, tmp_path):
    result = scan.replace_grid(head(shape) * scale + offset)
    save_and_read_images(result, tmp_path / "out")
    image = run_dcm2niix(tmp_path / "out", tmp_path)
    largest = np.abs(result.voxels).max()
    assert_same_image(
        result, image.dataobj, image.affine, atol=0.5 if scale == 1 else largest / 2**15
    )


def test_a_series_in_time_keeps_its_order_and_repetition_time(scan, tmp_path):
    result = scan.replace_grid(np.stack([head((20, 24, 5), seed) for seed in range(3)], axis=3))
    save_and_read_images(result, tmp_path / "out")
    image = run_dcm2niix(tmp_path / "out", tmp_path)
    assert_same_image(result, image.dataobj, image.affine, atol=0.5)
    assert image.header.get_zooms()[3] == io.load(tmp_path / "out").repetition_time == 2.5


@pytest.mark.parametrize("make", [classic, make_enhanced_series])
def test_the_result_is_a_valid_new_series_of_the_same_study(make, tmp_path):
    source = make()
    scan = io.load(write(source, tmp_path / "in"))
    images = save_and_read_images(scan.replace_grid(head((40, 48, 5))), tmp_path / "out")
    first = images[0]
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert first[keyword] == source[0][keyword]
    assert len({image.SeriesInstanceUID for image in images + source}) == 2
    assert len({image.SOPInstanceUID for image in images + source}) == 5 + len(source)
    assert first.ImageType[0] == "DERIVED"
    assert first.SeriesDescription.startswith("Super-resolved T2 axial 0.75x1x6mm #")
    assert (first.SliceThickness, first.SpacingBetweenSlices) == (4, pytest.approx(6))
    assert (first.ScanningSequence, first.RepetitionTime, first.EchoTime) == ("SE", 2500, 90)
    assert io.load(tmp_path / "out").acquired_lines is None
    assert PATIENT not in (tmp_path / "out.json").read_text()
    assert list_dciodvfy_errors(first.filename) == set()


@pytest.mark.parametrize(("operation", "word"), [("degrade", "Degraded"), ("labels", "Labels")])
def test_only_upscaling_is_called_super_resolved(operation, word, scan, tmp_path):
    first = save_and_read_images(scan, tmp_path / "out", operation)[0]
    assert first.SeriesDescription.startswith(word)
    assert "resolved" not in str(first)


def test_labels_are_stored_as_they_are(scan, tmp_path):
    first = save_and_read_images(replace(scan, is_label_map=True), tmp_path / "out", "labels")[0]
    np.testing.assert_array_equal(first.pixel_array, classic()[0].pixel_array)
    assert "RescaleSlope" not in first


def test_a_name_in_another_script_is_kept(tmp_path):
    source = classic(SpecificCharacterSet="ISO_IR 192", PatientName="試験^Müller")
    assert save_and_read_images(io.load(write(source, tmp_path / "in")), tmp_path / "out")[
        0
    ].PatientName == ("試験^Müller")


def test_a_dcm_file_holds_one_slice(scan, tmp_path):
    with pytest.raises(InputError, match=r"drop the \.dcm"):
        io.check_writable(scan, tmp_path / "out.dcm")
    single = io.load(tmp_path / "classic" / "IM2")
    io.save(single, tmp_path / "out.dcm")
    assert_same_image(io.load(tmp_path / "out.dcm"), single.voxels, single.affine)


def test_dicom_needs_a_study_to_join(tmp_path):
    with pytest.raises(InputError, match="needs a DICOM input"):
        io.check_writable(io.load(write_sample("one.nii", tmp_path)), tmp_path / "out")


def read_heights(images):
    normal = np.cross(*np.reshape(images[0].ImageOrientationPatient, (2, 3)).astype(float))
    ordered = sorted(images, key=lambda image: image.InstanceNumber)
    return np.array([image.ImagePositionPatient for image in ordered], float) @ normal


@pytest.mark.parametrize("numbers", [(1, 2, 3, 4, 5), (9, 8, 7, 6, 5), (1, 4, 2, 5, 3)])
def test_each_slice_has_the_order_window_and_reference_of_its_source(numbers, tmp_path):
    source = classic()
    for image, number in zip(source, numbers, strict=True):
        image.InstanceNumber, image.WindowCenter, image.WindowWidth = number, 100 * number, 900
    scan = io.load(write(source, tmp_path / "in"))
    images = save_and_read_images(scan.replace_grid(head((40, 48, 5))), tmp_path / "out")
    source.sort(key=lambda image: image.InstanceNumber)
    np.testing.assert_allclose(read_heights(images), read_heights(source), atol=1e-3)
    for image, original in zip(images, source, strict=True):
        assert (image.WindowCenter, image.WindowWidth) == (original.WindowCenter, 900)
        (reference,) = image.SourceImageSequence
        assert reference.ReferencedSOPInstanceUID == original.SOPInstanceUID

    thin = save_and_read_images(scan.replace_grid(head((20, 24, 10))), tmp_path / "thin")
    assert set(np.sign(np.diff(read_heights(thin)))) == {np.sign(numbers[-1] - numbers[0])}
    assert len(thin[3].SourceImageSequence) == 2


def test_an_enhanced_source_is_referenced_by_frame(tmp_path):
    images = save_and_read_images(
        io.load(write(make_enhanced_series(), tmp_path / "in")), tmp_path / "out"
    )
    assert [i.SourceImageSequence[0].ReferencedFrameNumber for i in images] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("slopes", [None, [2.5] * 5, [0.01, 0.5, 3, 0.2, 1]])
def test_the_stored_scale_is_the_source_s(slopes, tmp_path):
    source = classic()
    for image, slope in zip(source, slopes or (), strict=False):
        image.RescaleSlope, image.RescaleIntercept = slope, -40
    images = save_and_read_images(io.load(write(source, tmp_path / "in")), tmp_path / "out")
    for image, original in zip(images, source, strict=True):
        np.testing.assert_array_equal(image.pixel_array, original.pixel_array)
        for keyword in ("RescaleSlope", "RescaleIntercept"):
            assert image.get(keyword) == original.get(keyword)


def test_philips_values_read_like_the_source_in_a_viewer_and_a_converter(tmp_path):
    source = classic(Manufacturer="Philips", RescaleSlope=1.5, RescaleIntercept=0)
    for image in source:
        image.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(
            14, "FL", 0.01
        )
    scan = io.load(write(source, tmp_path / "in"))
    assert_same_image(scan, VOXELS * 100.0, AFFINE)
    first = save_and_read_images(scan, tmp_path / "out")[0]
    np.testing.assert_array_equal(first.pixel_array, source[0].pixel_array)
    assert first.RescaleSlope == 1.5
    assert_same_image(io.load(tmp_path / "out"), VOXELS * 100.0, AFFINE)


def test_overshoot_past_16_bits_is_clipped_and_never_wraps(scan, tmp_path, caplog):
    voxels = np.where(scan.voxels > 500, 70_000, -3).astype(np.float32)
    image = save_and_read_images(replace(scan, voxels=voxels), tmp_path / "out")[2]
    assert (set(image.pixel_array.flat), image.get("RescaleSlope")) == ({0, 65535}, None)
    assert "clipped" in caplog.text


def test_two_results_of_one_series_have_different_descriptions(tmp_path):
    scan = io.load(write(classic(SeriesDescription="x" * 64), tmp_path / "in"))
    results = [scan.replace_grid(head((40, 48, 5), seed)) for seed in range(2)]
    texts = {
        save_and_read_images(r, tmp_path / str(n))[0].SeriesDescription
        for n, r in enumerate(results)
    }
    assert [len(text) for text in texts] == [64, 64]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_each_volume_keeps_its_parameters(order, tmp_path):
    """dcm2niix sorts Philips volumes by a private field, here against their instance numbers."""
    fields = [
        {"InversionTime": 300 * (n + 1), "AcquisitionTime": f"12000{n}", "Manufacturer": "Philips"}
        | ({"ContrastBolusAgent": "Gadobutrol"} if n else {})
        for n in range(3)
    ]
    source = make_classic_volumes(fields)
    for index, image in enumerate(source):
        block = image.private_block(0x2001, "Philips Imaging DD 001", create=True)
        block.add_new(0x08, "IS", order[index // 5] + 1)
        image.InstanceNumber = index % 5 * 3 + index // 5 + 1
    scan = io.load(write(source, tmp_path / "in"))
    assert scan.fields["InversionTime"] == [(0.3, 0.6, 0.9)[n] for n in np.argsort(order)]
    by_uid = {image.SOPInstanceUID: image for image in source}
    images = save_and_read_images(scan, tmp_path / "out")
    for image in images:
        original = by_uid.pop(image.SourceImageSequence[0].ReferencedSOPInstanceUID)
        np.testing.assert_array_equal(image.pixel_array, original.pixel_array)
        for keyword in ("InversionTime", "AcquisitionTime", "ContrastBolusAgent"):
            assert image.get(keyword) == original.get(keyword)
    assert not by_uid
    assert list_dciodvfy_errors(images[-1].filename) == set()


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, 1), (1, -1, -1)])
def test_any_grid_is_written_at_its_position(axes, signs, scan, tmp_path):
    affine = np.eye(4)
    affine[:3, :3] = euler2mat(0.2, -0.1, 0.3)[:, axes] * signs * (1, 1.5, 4)
    affine[:3, 3] = scan.affine[:3, 3] + 5
    voxels = np.rint(head((12, 14, 6)))
    result = replace(scan, voxels=voxels, affine=affine, slice_axis=None, slice_thickness=None)
    images = save_and_read_images(result, tmp_path / "out", "fuse")
    image = run_dcm2niix(tmp_path / "out", tmp_path)
    assert_same_image(result, image.dataobj, image.affine)
    row, column = np.reshape(images[0].ImageOrientationPatient, (2, 3)).astype(float)
    assert row[:2].max() > 0.8  # To the patient's left or back.
    assert max(column[1], -column[2]) > 0.8  # To the back or the feet.
    assert list_dciodvfy_errors(images[0].filename) == set()


def test_a_shear_within_the_slice_is_refused(scan, tmp_path):
    affine = scan.affine.copy()
    affine[:3, 1] += 0.1 * affine[:3, 0]
    with pytest.raises(InputError, match="rows and columns at"):
        io.save(replace(scan, affine=affine), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["classic"]


def test_each_volume_of_an_enhanced_file_keeps_its_acquisition_time(tmp_path):
    (source,) = make_enhanced_series([*range(5)] * 2)
    for index, groups in enumerate(source.PerFrameFunctionalGroupsSequence):
        content = groups.FrameContentSequence[0]
        content.TemporalPositionIndex = index // 5 + 1
        content.DimensionIndexValues = [1, index % 5 + 1, index // 5 + 1]
        content.FrameAcquisitionDateTime = f"2000010112000{index // 5}.5+0100"
    source.Manufacturer = "Philips"
    source.DimensionIndexSequence = [
        make_item(DimensionIndexPointer=keyword, FunctionalGroupPointer="FrameContentSequence")
        for keyword in ("StackID", "InStackPositionNumber", "TemporalPositionIndex")
    ]
    source.PixelData = VOXELS.T.tobytes() + VOXELS[::-1].T.tobytes()
    images = save_and_read_images(io.load(write([source], tmp_path / "in")), tmp_path / "out")
    assert [image.AcquisitionTime for image in images] == ["120000.5"] * 5 + ["120001.5"] * 5
    np.testing.assert_array_equal([image.pixel_array for image in images], source.pixel_array)
