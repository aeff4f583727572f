"""Files whose headers claim far more voxels than they hold, in every format."""

import gzip
import struct
import zlib
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pydicom
import tifffile

from tests.io import dicom_files
from tests.io.samples import write_sample

PAST_THE_LIMIT = (30000, 30000, 30000)
MORE_THAN_STORED = (2000, 2000, 500)
PYDICOM_SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
# Incompressible, and long enough that no compression ratio could rule the claim out.
_NOISE = np.random.default_rng(0).bytes(2**22)


def _make_header(kind, shape):
    header = kind()
    header.set_data_dtype(np.int16)
    header.set_data_shape(shape)
    return header


def _write_nifti(path, shape, kind=nib.Nifti1Header):
    header = _make_header(kind, shape)
    header.set_data_offset(header.single_vox_offset)
    data = header.binaryblock + bytes(4) + _NOISE
    path.write_bytes(gzip.compress(data, 0) if path.suffix == ".gz" else data)


def _write_analyze(path, shape):
    path.write_bytes(_make_header(nib.AnalyzeHeader, shape).binaryblock)
    path.with_suffix(".img").write_bytes(_NOISE)


def _write_mgz(path, shape):
    header = _make_header(nib.MGHImage.header_class, shape)
    path.write_bytes(gzip.compress(header.binaryblock + _NOISE, 0))


def _write_nrrd(path, shape):
    sizes = " ".join(map(str, shape))
    text = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: "
    data = gzip.compress(_NOISE, 0) if path.stem == "gzip" else _NOISE
    path.write_bytes(f"{text}{path.stem}\n\n".encode() + data)


def _write_metaimage(path, shape):
    text = "ObjectType = Image\nNDims = 3\nDimSize = {} {} {}\nElementType = MET_SHORT\n"
    path.write_bytes(f"{text}ElementDataFile = LOCAL\n".format(*shape).encode() + _NOISE)


def _write_npy(path, shape):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(_NOISE)


def _write_png(path, shape):
    data = bytearray(write_sample("slice.png", path.parent).read_bytes())
    data[16:24] = struct.pack(">2I", *shape[:2])
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


def _write_tiff(path, shape):
    tifffile.imwrite(path, np.ones((8, 8), np.uint16))
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(shape[0])


def _write_matlab(path, shape):
    data = bytearray(write_sample("kspace.mat", path.parent).read_bytes())
    data[160:172] = struct.pack("<3i", *shape)
    path.write_bytes(data)


def _write_hdf5(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", shape, np.complex64, chunks=(1, 64, 64))[0, 0, 0] = 1


def _write_dicom(path, shape):
    if path.stem == "jpeg-ls":
        image = pydicom.dcmread(PYDICOM_SAMPLES / "MR_small_jpeg_ls_lossless.dcm")
    else:
        image = (
            dicom_files.make_enhanced_series if path.stem == "enhanced" else dicom_files.classic
        )()[0]
    image.Rows, image.Columns = shape[:2]
    if path.stem == "enhanced":
        image.NumberOfFrames = shape[2]
    image.save_as(path, enforce_file_format=True)


MALFORMED_HEADER_WRITERS = {
    "one.nii": _write_nifti,
    "one.nii.gz": _write_nifti,
    "two.nii": lambda path, shape: _write_nifti(path, shape, nib.Nifti2Header),
    "pair.hdr": _write_analyze,
    "scan.mgz": _write_mgz,
    "raw.nrrd": _write_nrrd,
    "gzip.nrrd": _write_nrrd,
    "scan.mha": _write_metaimage,
    "scan.npy": _write_npy,
    "slice.png": _write_png,
    "slice.tif": _write_tiff,
    "kspace.mat": _write_matlab,
    "v73.mat": _write_hdf5,
    "fastmri.h5": _write_hdf5,
    "classic.dcm": _write_dicom,
    "enhanced.dcm": _write_dicom,
    "jpeg-ls.dcm": _write_dicom,
}
