"""What every format must do, and what is particular to the simpler ones."""

import json
import multiprocessing
import shutil
import subprocess
import sys
from dataclasses import replace

import imagecodecs
import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from mrisr_tf import io
from mrisr_tf.errors import InputError
from mrisr_tf.scan import Scan
from tests.io.dicom_files import AFFINE, LPS, VOXELS, assert_same_image
from tests.io.samples import WITH_GEOMETRY, WITHOUT_GEOMETRY, write_sample

SERIES = np.stack([VOXELS * 1e-6, VOXELS * -1e3], axis=3).astype(np.float32)
NIBABEL_SUFFIXES = [".nii", ".nii.gz", ".NII.GZ", ".hdr", ".img", ".mgh", ".mgz"]


def make_scan(voxels, affine=AFFINE, **known):
    return Scan(voxels=np.atleast_3d(voxels).astype(np.float32), affine=affine, **known)


@pytest.mark.parametrize("name", WITH_GEOMETRY)
def test_values_and_geometry_are_read(name, tmp_path):
    scan = io.load(write_sample(name, tmp_path))
    assert scan.voxels.dtype == np.float32
    assert_same_image(scan, VOXELS, AFFINE)


@pytest.mark.parametrize("name", WITHOUT_GEOMETRY)
def test_a_format_without_geometry_says_so(name, tmp_path, caplog):
    scan = io.load(write_sample(name, tmp_path))
    np.testing.assert_allclose(scan.voxels, VOXELS[:, :, : 1 if "png" in name else 5], atol=1e-3)
    assert "1 mm is assumed" in caplog.text
    header = io.nifti.convert_to_nibabel(scan).header
    assert (header["qform_code"], header.get_value_label("sform_code")) == (0, "aligned")


@pytest.mark.parametrize("suffix", [*NIBABEL_SUFFIXES, ".nrrd", ".npy"])
def test_a_series_is_read_as_it_was_saved(suffix, tmp_path):
    path = tmp_path / f"out{suffix}"
    io.save(make_scan(SERIES, repetition_time=2.5), path)
    scan = io.load(path)
    assert_same_image(scan, SERIES, AFFINE)
    assert scan.repetition_time == 2.5
    if suffix in NIBABEL_SUFFIXES:
        image = nib.load(path)
        assert_same_image(scan, image.dataobj, image.affine)
        assert image.header.get_zooms()[3] == (2500 if suffix.startswith(".mg") else 2.5)


@pytest.mark.skipif(not shutil.which("mrconvert"), reason="MRtrix is not installed")
@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz"])
def test_mrtrix_reads_what_is_saved(suffix, tmp_path):
    io.save(make_scan(SERIES), tmp_path / f"out{suffix}")
    subprocess.run(["mrconvert", "-quiet", f"out{suffix}", "mr.nii"], cwd=tmp_path, check=True)
    image = nib.load(tmp_path / "mr.nii")
    assert_same_image(make_scan(SERIES), image.dataobj, image.affine)


@pytest.mark.parametrize(("largest", "dtype"), [(255, "u1"), (2035, "i2"), (70000, "i4")])
def test_a_label_map_is_saved_as_integers(largest, dtype, tmp_path):
    labels = (VOXELS > 600) * largest
    readers = {
        "a.nii": lambda path: nib.load(path).dataobj,
        "b.mgz": lambda path: nib.load(path).dataobj,
        "c.nrrd": lambda path: nrrd.read(str(path))[0],
        "d.npy": np.load,
    }
    for name, read in readers.items():
        io.save(make_scan(labels, is_label_map=True), tmp_path / name)
        stored = np.asarray(read(tmp_path / name))
        assert stored.dtype.str[1:] == dtype
        np.testing.assert_array_equal(stored, labels)
    assert io.load(tmp_path / "a.nii").is_label_map


def test_labels_that_float32_would_merge_are_refused(tmp_path):
    with pytest.raises(InputError, match="renumber"):
        io.check_writable(make_scan((VOXELS > 600) * 2**25, is_label_map=True), tmp_path / "a.nii")


def test_an_nrrd_series_may_have_its_volumes_first_and_other_units(tmp_path):
    header = {
        "space": "right-anterior-superior",
        "space directions": np.vstack([[np.nan] * 3, AFFINE[:3, :3].T / 10]),
        "space origin": AFFINE[:3, 3] / 10,
        "space units": ["cm"] * 3,
        "kinds": ["list", "domain", "domain", "domain"],
    }
    nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(SERIES, 3, 0), header)
    assert_same_image(io.load(tmp_path / "a.nrrd"), SERIES, AFFINE)


def test_nrrd_is_written_in_the_space_that_itk_uses(tmp_path):
    io.save(make_scan(VOXELS), tmp_path / "a.nrrd")
    header = nrrd.read_header(str(tmp_path / "a.nrrd"))
    assert header["space"] == "left-posterior-superior"
    np.testing.assert_allclose(header["space directions"], LPS[:3, :3].T)
    np.testing.assert_allclose(header["space origin"], LPS[:3, 3])


@pytest.mark.parametrize(
    ("header", "cause"),
    [({"DWMRI_b-value": "1000"}, "gradients"), ({"kinds": ["RGB-color"] * 3}, "colour")],
)
def test_an_nrrd_that_would_lose_its_meaning_is_refused(header, cause, tmp_path, get_load_error):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, header)
    assert cause in get_load_error(tmp_path / "a.nrrd")


def test_an_npy_of_objects_is_never_unpickled(tmp_path, get_load_error):
    np.save(tmp_path / "a.npy", np.full((4, 4), None))
    assert "holds object values" in get_load_error(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.png", "u1"), ("a.png", "u2"), ("a.tif", "u2"), ("a.tif", "i2"), ("a.tif", "f4")],
)
def test_a_picture_keeps_its_depth_and_never_wraps(name, dtype, tmp_path):
    is_png, is_float = name.endswith("png"), dtype == "f4"
    low, high = (-1e6, 1e6) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    picture = np.linspace(low, high, 48).reshape(6, 8).astype(dtype)
    source, target = tmp_path / name, tmp_path / f"out-{name}"
    Image.fromarray(picture).save(source) if is_png else tifffile.imwrite(source, picture)
    scan = io.load(source)
    io.save(replace(scan, voxels=scan.voxels * 2), target)
    stored = np.asarray(Image.open(target)) if is_png else tifffile.imread(target)
    assert stored.dtype == dtype
    doubled = picture * 2.0
    np.testing.assert_array_equal(stored, doubled if is_float else doubled.clip(low, high))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_saved_as_colour_is_still_grey(mode, tmp_path):
    grey = (VOXELS[:, :, 0] // 4).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(io.load(tmp_path / "a.png").voxels[:, :, 0], grey)


def test_colour_is_refused(tmp_path, get_load_error):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.png")
    assert "in colour" in get_load_error(tmp_path / "a.png")
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.tif")
    assert "in colour" in get_load_error(tmp_path / "a.tif")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.full((8, 8, 3), 300, np.uint16)))
    assert "16-bit channels" in get_load_error(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("dtype", "style"),
    [
        ("f8", {}),
        ("i1", {"compression": "packbits"}),
        ("i2", {"compression": "lzw", "predictor": True}),
        ("f4", {"compression": "zlib", "byteorder": ">"}),
        ("u2", {"imagej": True, "truncate": True}),
    ],
)
def test_every_kind_of_tiff_stack_gives_its_values(dtype, style, tmp_path):
    voxels = (VOXELS / 8 - 60).astype("i2").astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(voxels, 2, 0), **style)
    np.testing.assert_array_equal(io.load(tmp_path / "a.tif").voxels, voxels)


def test_a_tiff_whose_pages_are_not_one_stack_is_refused(tmp_path, get_load_error):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 2, 8, 8), np.uint16), imagej=True)
    assert "several channels" in get_load_error(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.tif", np.ones((8, 8)))
    tifffile.imwrite(tmp_path / "b.tif", np.ones((6, 6)), append=True)
    assert "different sizes" in get_load_error(tmp_path / "b.tif")


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6, -1])
def test_a_slice_keeps_its_scale_and_position_in_a_png(scale, tmp_path):
    voxels = VOXELS[:, :, :1] * float(scale)
    io.save(make_scan(voxels), tmp_path / "a.png")
    assert_same_image(io.load(tmp_path / "a.png"), voxels, AFFINE, atol=abs(scale) * 0.02)


def test_an_axial_slice_is_drawn_with_the_front_up_and_the_right_on_the_left(tmp_path):
    voxels = np.zeros((6, 8))
    voxels[-1, -1] = 1000
    io.save(make_scan(voxels, np.eye(4)), tmp_path / "a.png")
    picture = np.asarray(Image.open(tmp_path / "a.png"))
    assert (picture.shape, picture[0, 0]) == ((8, 6), 1000)


def test_a_volume_fits_a_tiff_but_no_png(tmp_path):
    io.save(make_scan(VOXELS), tmp_path / "a.tiff")
    assert_same_image(io.load(tmp_path / "a.tiff"), VOXELS, AFFINE)
    for voxels, name in ((VOXELS, "a.png"), (SERIES, "a.tif")):
        with pytest.raises(InputError, match="can hold only one"):
            io.check_writable(make_scan(voxels), tmp_path / name)


def test_a_sidecar_gives_an_array_its_voxel_size(tmp_path, get_load_error):
    path = write_sample("scan.npy", tmp_path)
    (tmp_path / "scan.json").write_text(json.dumps({"VoxelSize": [1, 2, 5]}))
    scan = io.load(path)
    io.save(scan.replace_grid(np.zeros((40, 48, 5), np.float32)), tmp_path / "out.npy")
    np.testing.assert_allclose(io.load(tmp_path / "out.npy").voxel_size, (0.5, 1, 5))
    (tmp_path / "scan.json").write_text(json.dumps({"VoxelSize": 2}))
    assert "three numbers" in get_load_error(path)


def test_each_scan_in_a_directory_is_found_once(tmp_path):
    names = ["classic", "fastmri.h5", "gzip.nrrd", "kspace.mat", "one.nii.gz", "scan.mgz"]
    for name in [*names, "spm.hdr", "slice.png"]:
        write_sample(name, tmp_path)
    shutil.copy(tmp_path / "one.nii.gz", tmp_path / "._one.nii.gz")
    found = io.find_scans(tmp_path)
    assert [path.name for path in found] == [*names, "spm.img"]
    assert [io.get_scan_stem(path) for path in found[3:]] == ["kspace", "one", "scan", "spm"]


def test_nifti_needs_no_other_format_s_library(tmp_path):
    script = """
import sys
from mrisr_tf.cli.imports import import_nibabel_alone
import_nibabel_alone()
from mrisr_tf import io
io.save(io.load("one.nii.gz"), "out.nii.gz")
print({"pydicom", "h5py", "nrrd", "PIL", "tifffile", "scipy.io", "tensorflow"} & set(sys.modules))
print(io.load("classic").shape)
"""
    write_sample("one.nii.gz", tmp_path)
    write_sample("classic", tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "set()\n(20, 24, 5)\n"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "i8") for name in ("a.nii.gz", "a.hdr", "a.nrrd", "a.npy", "a.tif")),
        ("a.nii", "u8"),
        ("a.mgz", "i4"),
    ],
)
def test_the_largest_labels_stay_exact(name, dtype, tmp_path):
    labels = np.iinfo(dtype).max - (VOXELS % 3).astype(dtype)
    io.save(Scan(voxels=labels, affine=AFFINE, is_label_map=True), tmp_path / name)
    scan = io.load(tmp_path / name, labels=True)
    assert scan.voxels.dtype == dtype
    assert sorted(scan.voxels.flat) == sorted(labels.flat)
    assert io.load(tmp_path / name).voxels.dtype == np.float32


@pytest.mark.parametrize("name", ["a.mgz", "a.png"])
def test_labels_that_a_format_cannot_hold_are_refused(name, tmp_path):
    scan = Scan(voxels=np.full((4, 4, 1), 2**31), affine=AFFINE, is_label_map=True)
    with pytest.raises(InputError, match="run from 2,147,483,648"):
        io.save(scan, tmp_path / name)


def test_mgh_sequence_parameters_are_sidecar_fields(tmp_path):
    fields = {"RepetitionTime": 0.02, "EchoTime": 0.00185, "FlipAngle": 30}
    io.save(make_scan(VOXELS, fields=fields), tmp_path / "a.mgh")
    header = nib.load(tmp_path / "a.mgh").header
    stored = [header[key] for key in ("tr", "te", "ti", "flip_angle")]
    np.testing.assert_allclose(stored, [20, 1.85, 0, np.pi / 6], rtol=1e-6)
    (tmp_path / "a.json").unlink()
    assert io.load(tmp_path / "a.mgh").fields == pytest.approx(fields)


def test_a_layered_slicer_segmentation_keeps_its_table(tmp_path):
    table = {
        "Segment0_ID": "a",
        "Segment1_ID": "b",
        "Segment1_Name": "Oedema",
        "Segment1_Layer": "1",
    }
    header = {
        "space": "LPS",
        "space directions": np.vstack([[np.nan] * 3, LPS[:3, :3].T]),
        "kinds": ["list", "domain", "domain", "domain"],
        "Segment1_Extent": "1 2 1 2 1 2",
        "Comment": "Hidden",
    }
    layers = np.stack([VOXELS > 300, VOXELS > 600]).astype(np.uint8)
    nrrd.write(str(tmp_path / "a.seg.nrrd"), layers, header | table)
    scan = io.load(tmp_path / "a.seg.nrrd", labels=True)
    io.save(scan.replace_grid(scan.voxels.repeat(2, 0)), tmp_path / "b.seg.nrrd")
    voxels, header = nrrd.read(str(tmp_path / "b.seg.nrrd"))
    np.testing.assert_array_equal(voxels, layers.repeat(2, 1))
    assert {key: header[key] for key in table} == table
    assert (header["kinds"][0], header["Segment1_Extent"]) == ("list", "0 39 0 23 0 4")
    assert "Comment" not in header
    io.save(scan, tmp_path / "c.nii")
    assert b"Oedema" not in (tmp_path / "c.nii").read_bytes() + (tmp_path / "c.json").read_bytes()


@pytest.mark.parametrize("name", ["detached.nhdr", "detached.mhd"])
def test_a_detached_header_needs_its_data_file_beside_it(name, tmp_path, get_load_error):
    (tmp_path / "scan").mkdir()
    path = write_sample(name, tmp_path / "scan")
    assert io.find_scans(tmp_path) == [path]
    _, data = io.formats.get_image_files(path)
    data.rename(tmp_path / data.name)
    assert "put that file beside it" in get_load_error(path)
    path.write_text(path.read_text().replace(data.name, f"../{data.name}"))
    assert "its own directory" in get_load_error(path)


def test_nrrd_headers_keep_letters_outside_ascii(tmp_path):
    path = write_sample("detached.nhdr", tmp_path)
    (tmp_path / "detached.raw.gz").rename(tmp_path / "Schädel.raw.gz")
    text = path.read_text().replace("detached.raw", "Schädel.raw").strip()
    path.write_text(f"{text}\nSegment0_ID:=a\nSegment0_Name:=Ödem\n", "utf-8")
    io.save(io.load(path, labels=True), tmp_path / "a.seg.nrrd")
    assert sitk.ReadImage(tmp_path / "a.seg.nrrd").GetMetaData("Segment0_Name") == "Ödem"
    assert_same_image(io.load(tmp_path / "a.seg.nrrd"), VOXELS, AFFINE)


def test_a_pool_s_worker_reads_a_format_that_is_parsed_in_isolation(tmp_path, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    monkeypatch.setattr("mrisr_tf.io.isolation._get_executor", None)
    np.testing.assert_array_equal(io.load(write_sample("image.mat", tmp_path)).voxels, VOXELS)
