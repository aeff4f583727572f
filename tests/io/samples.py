"""One small file of every format, written without the package."""

import h5py
import nibabel as nib
import nrrd
import numpy as np
import scipy.io
import SimpleITK as sitk
import tifffile
from PIL import Image
from pydicom.uid import RLELossless

from tests.io import dicom_files
from tests.io.dicom_files import AFFINE, LPS, VOXELS
from tests.phantoms import nifti


def transform_to_kspace(image, axes=(0, 1)):
    spectrum = np.fft.fftn(np.fft.ifftshift(image, axes), axes=axes, norm="ortho")
    return np.fft.fftshift(spectrum, axes)


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values)
    return path


def make_simpleitk_image(voxels=VOXELS):
    image, spacing = sitk.GetImageFromArray(voxels.T), np.linalg.norm(LPS[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(LPS[:3, 3].tolist())
    image.SetDirection((LPS[:3, :3] / spacing).ravel().tolist())
    return image


def _write_nrrd(path, encoding):
    geometry = {"space": "LPS", "space directions": LPS[:3, :3].T, "space origin": LPS[:3, 3]}
    nrrd.write(str(path), VOXELS, geometry | {"encoding": encoding})


def _write_matlab_73(path):
    kspace = transform_to_kspace(VOXELS).T
    write_hdf5(path, kspace=np.rec.fromarrays([kspace.real, kspace.imag], names="real,imag"))


def _write_rle(path):
    images = dicom_files.classic()
    for image in images:
        image.compress(RLELossless, generate_instance_uid=False)
    dicom_files.write(images, path)


WITH_GEOMETRY = {
    "one.nii": lambda path: nifti(VOXELS, AFFINE).to_filename(path),
    "one.nii.gz": lambda path: nifti(VOXELS, AFFINE).to_filename(path),
    "two.nii": lambda path: nib.Nifti2Image(VOXELS, AFFINE).to_filename(path),
    "pair.img": lambda path: nib.Nifti1Pair(VOXELS, AFFINE).to_filename(path),
    "spm.hdr": lambda path: nib.Spm2AnalyzeImage(VOXELS.astype("i2"), AFFINE).to_filename(path),
    "scan.mgz": lambda path: nib.MGHImage(VOXELS.astype("i2"), AFFINE).to_filename(path),
    "scan.mgh": lambda path: nib.MGHImage(VOXELS.astype("i2"), AFFINE).to_filename(path),
    "raw.nrrd": lambda path: _write_nrrd(path, "raw"),
    "gzip.nrrd": lambda path: _write_nrrd(path, "gzip"),
    "detached.nhdr": lambda path: _write_nrrd(path, "gzip"),
    "one.mha": lambda path: sitk.WriteImage(make_simpleitk_image(), path, useCompression=True),
    "detached.mhd": lambda path: sitk.WriteImage(make_simpleitk_image(), path),
    "classic": lambda path: dicom_files.write(dicom_files.classic(), path),
    "enhanced": lambda path: dicom_files.write(dicom_files.make_enhanced_series(), path),
    "rle": _write_rle,
}
WITHOUT_GEOMETRY = {
    "scan.npy": lambda path: np.save(path, VOXELS),
    "slice.png": lambda path: Image.fromarray(VOXELS[:, :, 0]).save(path),
    "stack.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(VOXELS, 2, 0), photometric="minisblack", compression="zlib"
    ),
    "image.mat": lambda path: scipy.io.savemat(path, {"t2": VOXELS}, do_compression=True),
    "kspace.mat": lambda path: scipy.io.savemat(path, {"kspace": transform_to_kspace(VOXELS)}),
    "v73.mat": _write_matlab_73,
    "stack.h5": lambda path: write_hdf5(path, images=np.moveaxis(VOXELS, 2, 0)),
    "fastmri.h5": lambda path: write_hdf5(
        path, kspace=np.moveaxis(transform_to_kspace(VOXELS), 2, 0)
    ),
}
SAMPLES = WITH_GEOMETRY | WITHOUT_GEOMETRY


def write_sample(name, directory):
    SAMPLES[name](directory / name)
    return directory / name
