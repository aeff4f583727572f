import gzip
import shutil
from importlib import resources
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from nibabel.eulerangles import euler2mat
from pydicom import uid
from pydicom.encaps import encapsulate

from mrisr_tf import io
from tests.io.dicom_files import (
    AFFINE,
    VOXELS,
    assert_same_image,
    classic,
    format_decimals,
    format_position,
    make_classic_volumes,
    make_enhanced_series,
    write,
)
from tests.io.malformed_headers import PYDICOM_SAMPLES


@pytest.mark.parametrize("make", [classic, make_enhanced_series])
def test_what_the_header_states_is_read(make, tmp_path):
    scan = io.load(write(make(), tmp_path))
    assert (scan.shape, scan.slice_axis, scan.encoding) == ((20, 24, 5), 2, "2D")
    assert (scan.slice_thickness, scan.voxel_size[2]) == (4, pytest.approx(6))
    assert scan.acquired_lines == (10, 16, None)
    assert scan.fields["EchoTime"] == 0.09


def test_the_acquired_matrix_follows_the_phase_direction(tmp_path):
    images = classic(AcquisitionMatrix=[16, 0, 0, 10], InPlanePhaseEncodingDirection="COL")
    assert io.load(write(images, tmp_path)).acquired_lines == (16, 10, None)


def test_lines_that_parallel_imaging_skipped_count_as_acquired(tmp_path):
    images = make_enhanced_series()
    geometry = images[0].SharedFunctionalGroupsSequence[0].MRFOVGeometrySequence[0]
    geometry.PercentSampling, geometry.PercentPhaseFieldOfView = 100, 87.5
    assert io.load(write(images, tmp_path)).acquired_lines == (14, 16, None)


def test_a_series_is_found_among_copies_and_other_files_in_any_order(tmp_path):
    images = classic(RescaleSlope=2.5, RescaleIntercept=-10)
    for image, number in zip(images, (3, 1, 5, 2, 4), strict=True):
        image.InstanceNumber = number
    directory = write(images[::-1], tmp_path / "deep" / "er", "slice {}.nii")
    shutil.copytree(directory, tmp_path / "copy")
    shutil.copy(PYDICOM_SAMPLES / "reportsi.dcm", directory)
    shutil.copy(PYDICOM_SAMPLES / "dicomdirtests" / "DICOMDIR", directory)
    (directory / "notes.txt").write_text("Scanned twice")
    (directory / "LOCKFILE").touch()
    assert_same_image(io.load(tmp_path), VOXELS * 2.5 - 10, AFFINE)


def test_one_file_gives_one_slice(tmp_path):
    assert_same_image(io.load(write(classic(), tmp_path) / "IM0"), VOXELS[:, :, :1], AFFINE)


@pytest.mark.parametrize(
    "kind", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless", "padded"]
)
def test_every_encoding_gives_the_same_pixels(kind):
    pixels = pydicom.dcmread(PYDICOM_SAMPLES / "MR_small.dcm").pixel_array
    scan = io.load(PYDICOM_SAMPLES / f"MR_small_{kind}.dcm")
    np.testing.assert_array_equal(scan.voxels[:, ::-1, 0].T, pixels)


@pytest.mark.parametrize("kind", ["RLE", "jp2klossless", "jpeg_ls_lossless"])
@pytest.mark.parametrize("size", [32, 128])
def test_compressed_pixels_must_have_the_header_s_size(kind, size, tmp_path, get_load_error):
    image = pydicom.dcmread(PYDICOM_SAMPLES / f"MR_small_{kind}.dcm")
    image.Rows = image.Columns = size
    assert "damaged" in get_load_error(write([image], tmp_path))


def test_lossless_jpeg_is_read(tmp_path):
    images = classic()
    for image in images:
        frame = imagecodecs.jpeg8_encode(image.pixel_array, lossless=True, bitspersample=16)
        image.PixelData = encapsulate([frame])
        image.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    assert_same_image(io.load(write(images, tmp_path)), VOXELS, AFFINE)


def test_a_mosaic_is_unpacked(tmp_path):
    packed = resources.files("nibabel") / "nicom/tests/data/siemens_dwi_1000.dcm.gz"
    (tmp_path / "IM0").write_bytes(gzip.decompress(packed.read_bytes()))
    scan = io.load(tmp_path)
    assert scan.shape == (128, 128, 48)
    np.testing.assert_allclose(scan.voxel_size, (1.796875, 1.796875, 3), atol=1e-3)


def test_deflated_files_and_files_without_a_preamble_are_read(tmp_path):
    images = classic()
    for image in images:
        image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert_same_image(io.load(write(images, tmp_path)), VOXELS, AFFINE)
    for number, image in enumerate(classic()):
        del image.file_meta
        image.save_as(tmp_path / f"IM{number}", implicit_vr=True)
    assert_same_image(io.load(tmp_path), VOXELS, AFFINE)


def test_one_of_several_series_is_picked_by_number_or_description(tmp_path, get_load_error):
    other = VOXELS + 7
    write(classic() + classic(other, 12, SeriesDescription="T2 axial [repeat]"), tmp_path)
    assert all(word in get_load_error(tmp_path) for word in ('3 "T2 axial"', '12 "T2', "--series"))
    assert "2 series matching T2" in get_load_error(tmp_path, series="T2")
    assert "No series" in get_load_error(tmp_path, series="4")
    for pattern, voxels in {"12": other, "t2*rep": other, "t2 axial": VOXELS}.items():
        assert_same_image(io.load(tmp_path, series=pattern), voxels, AFFINE)


def test_echoes_and_phase_are_listed_separately(tmp_path):
    phase = classic(ImageType=["ORIGINAL", "PRIMARY", "P"])
    found = io.list_series(write(classic() + classic(VOXELS + 7, EchoTime=15) + phase, tmp_path))
    assert [s.part for s in found] == ["magnitude echo 1", "magnitude echo 2", "phase echo 2"]
    assert_same_image(io.load_series(found[0]), VOXELS + 7, AFFINE)


def test_patients_are_distinguished_without_their_details(tmp_path):
    images = classic() + classic(number=4, StudyInstanceUID="1.2.5")
    images += classic(number=5, StudyInstanceUID="1.2.6", PatientID="Hidden-2")
    found = sorted(io.list_series(write(images, tmp_path)), key=lambda series: series.number)
    assert found[0].patient == found[1].patient != found[2].patient
    assert [len(series.files) for series in found] == [5, 5, 5]
    assert "Hidden" not in repr(found)


@pytest.mark.parametrize(
    "images",
    [classic()[:2] + classic()[3:], make_enhanced_series([0, 1, 3, 4])],
    ids=["classic", "enhanced"],
)
def test_a_missing_slice_is_named(images, tmp_path, get_load_error):
    message = get_load_error(write(images, tmp_path))
    assert "missing 1 slice: slices 2 and 3 are 12 mm apart, not 6" in message


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        (
            "ImagePositionPatient",
            format_position(4.4),
            "uneven slice spacing: slices 4 and 5 are 8.4 mm",
        ),
        ("ImagePositionPatient", format_position(3), "slice 1 has 1 of 2 images"),
        ("ImagePositionPatient", None, "lacks a valid ImagePositionPatient"),
        ("ImageOrientationPatient", [0, 1, 0, 0, 0, -1], "not parallel"),
        ("PixelSpacing", [1, 1], "different sizes"),
        ("PhotometricInterpretation", "RGB", "in colour"),
    ],
)
def test_a_slice_that_does_not_fit_is_named(keyword, value, cause, tmp_path, get_load_error):
    images = classic()
    setattr(images[-1], keyword, value)
    assert cause in get_load_error(write(images, tmp_path))


@pytest.mark.parametrize("length", [0, 100, 200, 700, -10])
def test_a_last_slice_that_is_cut_off_is_not_left_out(length, tmp_path, get_load_error):
    last = write(classic(), tmp_path) / "IM4"
    last.write_bytes(last.read_bytes()[:length])
    assert f"{last} is cut off" in get_load_error(tmp_path)


def test_no_patient_detail_reaches_another_format(tmp_path):
    scan = io.load(write(classic(), tmp_path / "in"))
    for name in ("a.nii", "b.mgh", "c.nrrd", "d.hdr", "e.npy", "f.tif"):
        io.save(scan, tmp_path / name)
    written = b"".join(path.read_bytes() for path in tmp_path.glob("*.*")) + repr(scan).encode()
    assert b"EchoTime" in written
    assert not any(detail in written for detail in (b"Hidden", b"19700203", b"1970-02"))


def test_diffusion_keeps_its_gradients_and_so_stays_out_of_dicom(tmp_path):
    images = []
    for number, (b_value, direction) in enumerate([(0, "000"), (1000, "100"), (1000, "010")]):
        for image in classic(AcquisitionNumber=number + 1, Manufacturer="Philips"):
            image.InstanceNumber = len(images) + 1
            image.DiffusionBValue = float(b_value)
            image.DiffusionGradientOrientation = [float(digit) for digit in direction]
            images.append(image)
    scan = io.load(write(images, tmp_path / "in"))
    assert scan.b_values.tolist() == [0, 1000, 1000]
    in_the_scanner = (scan.affine[:3, :3] / scan.voxel_size) @ scan.b_vectors
    np.testing.assert_allclose(np.abs(in_the_scanner[:, 1:]), np.eye(3)[:, :2], atol=1e-4)
    with pytest.raises(ValueError, match="would lose the diffusion gradients"):
        io.check_writable(scan, tmp_path / "out")


def test_a_damaged_file_in_a_shared_directory_fails_only_its_own_series(tmp_path, get_load_error):
    write(classic(number=1), tmp_path, "t1_{}.dcm")
    write(classic(number=2), tmp_path, "t2_{}.dcm")
    last = tmp_path / "t1_4.dcm"
    last.write_bytes(last.read_bytes()[:400])
    assert "t1_4.dcm is cut off" in get_load_error(tmp_path, series="1")
    assert io.load(tmp_path, series="2").shape[2] == 5


def test_rounded_positions_give_the_true_grid(tmp_path_factory):
    @settings(max_examples=20)
    @given(st.integers(0, 2**32), st.floats(0.5, 8), st.integers(2, 30), st.booleans())
    def check(seed, spacing, count, is_shuffled):
        rng = np.random.default_rng(seed)
        row, column, normal = euler2mat(*rng.uniform(-3, 3, 3) * (seed % 3 > 0)).T
        step = normal * spacing * rng.choice([-1, 1])
        positions = rng.uniform(-100, 100, 3) + np.outer(range(count), step)
        voxels = np.ones((4, 4, 1), np.uint16) * np.arange(count, dtype=np.uint16)
        images = classic(voxels, ImageOrientationPatient=format_decimals([*row, *column]))
        numbers = rng.permutation(count) if is_shuffled else range(count)
        for image, exact, number in zip(images, positions, numbers, strict=True):
            image.ImagePositionPatient = [f"{value:.1f}" for value in exact]
            image.InstanceNumber = int(number) + 1
        scan = io.load(write(images, tmp_path_factory.mktemp("series")))
        found = apply_affine(scan.affine, [(0, 3, index) for index in range(count)]) * (-1, -1, 1)
        expected = positions[scan.voxels[0, 0].astype(int)]
        assert np.linalg.norm(found - expected, axis=1).max() < 0.1

    check()


@pytest.mark.parametrize("offsets", [(0, 0.049, 0, 0, 0), (-0.049, 0.049, -0.049, 0.049, -0.049)])
def test_slices_within_the_tolerance_keep_their_values(offsets, tmp_path):
    images = classic()
    for index, offset in enumerate(offsets):
        images[index].ImagePositionPatient = format_position(index + offset)
    scan = io.load(write(images, tmp_path))
    np.testing.assert_array_equal(scan.voxels[:, ::-1], VOXELS)
    assert scan.voxel_size[2] == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize("missing", [1, 4, 7])
@pytest.mark.parametrize("spacing", [0.3, 0.55, 5.55])
def test_a_missing_slice_is_not_taken_for_rounding(spacing, missing, tmp_path, get_load_error):
    images = classic(np.ones((4, 4, 9), np.uint16), ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    for index, image in enumerate(images):
        image.ImagePositionPatient = [0, 0, f"{index * spacing:.1f}"]
    del images[missing]
    assert "missing 1 slice" in get_load_error(write(images, tmp_path))


def test_an_overlay_on_one_slice_is_ignored(tmp_path):
    images = classic()
    rows, columns = images[2].Rows, images[2].Columns
    for element, representation, value in [
        (0x0010, "US", rows),
        (0x0011, "US", columns),
        (0x0040, "CS", "R"),
        (0x0050, "SS", [1, 1]),
        (0x0100, "US", 1),
        (0x0102, "US", 0),
        (0x3000, "OW", b"\x0f" * (rows * columns // 8)),
    ]:
        images[2].add_new((0x6002, element), representation, value)
    assert_same_image(io.load(write(images, tmp_path)), VOXELS, AFFINE)


def test_reading_needs_no_symbolic_link(tmp_path, monkeypatch):
    monkeypatch.delattr("os.symlink")
    assert io.load(write(classic(), tmp_path)).shape == VOXELS.shape


def test_a_sound_file_that_is_unsupported_is_not_called_damaged(tmp_path, get_load_error):
    (floats,), (video,) = classic(VOXELS[..., :1]), classic(VOXELS[..., :1])
    del floats.PixelData
    floats.FloatPixelData = VOXELS[..., 0].astype("<f4").tobytes()
    video.PixelData, video.file_meta.TransferSyntaxUID = encapsulate([b"00"]), uid.MPEG4HP41
    for image, cause in ((floats, "floating-point pixels"), (video, "MPEG-4")):
        message = get_load_error(write([image], tmp_path))
        assert cause in message
        assert "damaged" not in message


def test_a_slice_that_was_not_fetched_is_named(tmp_path, get_load_error):
    Path(write(classic()[:4], tmp_path), "IM4").symlink_to("annex/key")
    assert "IM4 is a dangling link" in get_load_error(tmp_path)


def test_dixon_contrasts_are_listed_separately(tmp_path):
    codes = {"water": "WATER", "fat": "FAT", "inphase": "IN_PHASE", "outphase": "OPP_PHASE"}
    fields = [{"ImageType": ["DERIVED", "PRIMARY", "M", code]} for code in codes.values()]
    write(make_classic_volumes(fields), tmp_path)
    assert {series.part for series in io.list_series(tmp_path)} == set(codes)
    scan = io.load(tmp_path, series="fat")
    assert_same_image(scan, np.roll(VOXELS, 1, 0), AFFINE)
    assert (scan.name, scan.image_type_codes[3]) == ("T2 axial fat", "FAT")


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("echo 1", "GRE echo 1", True),
        ("echo 1", "GRE echo 12", False),
        ("run-1", "sub-01_run-10_T1w", False),
        ("t1", "T1w", True),
        ("t2*rep", "T2 [repeat]", True),
        ("[repeat]", "T2 [Repeat]", True),
    ],
)
def test_a_pattern_s_last_number_is_whole(pattern, text, expected):
    assert io.matches_pattern(pattern, text) == expected


def test_a_file_that_changed_after_listing_is_read_again(tmp_path):
    (series,) = io.list_series(write(classic(), tmp_path))
    write(classic(PixelSpacing=[1, 1]), tmp_path)
    np.testing.assert_allclose(io.load_series(series).voxel_size, (1, 1, 6), atol=1e-4)


@pytest.mark.parametrize(("agent", "expected"), [("Hidden 7 ml", "UNKNOWN"), ("none", None)])
def test_a_contrast_agent_becomes_a_code(agent, expected, tmp_path):
    scan = io.load(write(classic(ContrastBolusAgent=agent), tmp_path))
    assert scan.fields.get("ContrastBolusIngredient") == expected


@pytest.mark.parametrize(
    "numbers",
    [(1, 3, 5, 7, 9, 2, 4, 6, 8, 10), (1, 4, 2, 5, 3, 6, 9, 7, 10, 8), (5, 4, 3, 2, 1) * 2],
    ids=["by slice", "interleaved", "restarting"],
)
def test_a_4d_series_is_read_in_spatial_order_however_it_is_numbered(numbers, tmp_path):
    images = make_classic_volumes([{"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}])
    for image, number in zip(images, numbers, strict=True):
        image.InstanceNumber = number
    expected = np.stack([VOXELS, np.roll(VOXELS, 1, 0)], axis=3)
    assert_same_image(io.load(write(images, tmp_path)), expected, AFFINE)


def test_volumes_that_nothing_orders_are_refused(tmp_path, get_load_error):
    images = classic() + classic(VOXELS + 1, ImageComments="again")
    assert "2 images a slice" in get_load_error(write(images, tmp_path))


def test_frames_numbered_against_their_positions_are_never_shuffled(tmp_path, get_load_error):
    (image,) = make_enhanced_series([0, 2, 4, 1, 3])
    image.Manufacturer = "Philips"
    assert_same_image(io.load(write([image], tmp_path)), VOXELS, AFFINE)
    for number, groups in enumerate(image.PerFrameFunctionalGroupsSequence, start=1):
        groups.FrameContentSequence[0].InStackPositionNumber = number
        groups.FrameContentSequence[0].DimensionIndexValues = [1, number]
    assert "contradict" in get_load_error(write([image], tmp_path))


@pytest.mark.parametrize(
    "fields", [{"RepetitionTime": 2600}, {"FlipAngle": 80}, {"ProtocolName": "b"}]
)
def test_a_parameter_that_changes_between_slices_does_not_split_a_stack(fields, tmp_path):
    images = classic(FlipAngle=90)[:2] + classic(**{"FlipAngle": 90} | fields)[2:]
    assert_same_image(io.load(write(images, tmp_path)), VOXELS, AFFINE)


def test_flip_angles_of_one_series_are_its_volumes(tmp_path):
    scan = io.load(write(make_classic_volumes([{"FlipAngle": 18}, {"FlipAngle": 3}]), tmp_path))
    assert_same_image(scan, np.stack([VOXELS, np.roll(VOXELS, 1, 0)], axis=3), AFFINE)
    assert scan.fields["FlipAngle"] == [18, 3]
