"""Small DICOM series, and what dcm2niix and dciodvfy make of a directory."""

import shutil
import subprocess

import dcm2niix
import nibabel as nib
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from tests.phantoms import head, oblique_affine

PATIENT = "Hidden^Name"
# From column, row and slice to DICOM's millimetres: 1.5 mm, 2 mm and 6 mm steps.
LPS = oblique_affine()
AFFINE = np.diag([-1, -1, 1, 1]) @ LPS
VOXELS = np.rint(head((20, 24, 5))).astype(np.uint16)


def make_item(**fields):
    item = Dataset()
    for keyword, value in fields.items():
        setattr(item, keyword, value)
    return item


def format_decimals(numbers):
    return [f"{number:.6f}" for number in numbers]


def format_position(number):
    return format_decimals((LPS @ (0, 0, number, 1))[:3])


def classic(voxels=VOXELS, number=3, **fields):
    """One dataset a slice of `voxels`, which is (column, row, slice)."""
    slices = []
    for index, plane in enumerate(voxels.T):
        image = make_item(
            SOPClassUID=uid.MRImageStorage,
            SOPInstanceUID=uid.generate_uid(entropy_srcs=[str((number, index, fields))]),
            StudyInstanceUID="1.2.826.0.1.3680043.8.498.1",
            SeriesInstanceUID=f"1.2.826.0.1.3680043.8.498.2.{number}",
            FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.3",
            PatientName=PATIENT,
            PatientID="Hidden-ID",
            PatientBirthDate="19700203",
            ProtocolName=PATIENT,
            ImageComments=PATIENT,
            StudyDate="20000101",
            StudyTime="120000",
            Modality="MR",
            Manufacturer="Siemens",
            ImageType=["ORIGINAL", "PRIMARY", "M"],
            SeriesNumber=number,
            SeriesDescription="T2 axial",
            InstanceNumber=index + 1,
            ScanningSequence="SE",
            SequenceVariant="NONE",
            MRAcquisitionType="2D",
            RepetitionTime=2500,
            EchoTime=90,
            SliceThickness=4,
            SpacingBetweenSlices=6,
            AcquisitionMatrix=[0, 16, 10, 0],
            InPlanePhaseEncodingDirection="ROW",
            PixelSpacing=[2, 1.5],
            ImagePositionPatient=format_position(index),
            ImageOrientationPatient=format_decimals([*LPS[:3, 0] / 1.5, *LPS[:3, 1] / 2]),
            Rows=plane.shape[0],
            Columns=plane.shape[1],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=int(plane.dtype.kind == "i"),
            PixelData=plane.tobytes(),
        )
        image.update(make_item(**fields))
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        slices.append(image)
    return slices


def make_classic_volumes(volume_fields, voxels=None):
    """One series with a volume for each dictionary of fields. Each volume has its own pixels."""
    images = []
    for number, fields in enumerate(volume_fields):
        volume = np.roll(VOXELS, number, 0) if voxels is None else voxels[number]
        for image in classic(volume, **fields):
            image.InstanceNumber, image.SOPInstanceUID = len(images) + 1, uid.generate_uid()
            images.append(image)
    return images


def make_enhanced_series(kept=range(5)):
    """The `kept` slices of the same image, as one multi-frame dataset."""
    image = classic(SOPClassUID=uid.EnhancedMRImageStorage, EchoPulseSequence="SPIN")[0]

    def move_to_item(*keywords):
        return [make_item(**{keyword: image.pop(keyword).value for keyword in keywords})]

    geometry = move_to_item("InPlanePhaseEncodingDirection")
    geometry[0].MRAcquisitionFrequencyEncodingSteps = 16
    geometry[0].MRAcquisitionPhaseEncodingStepsInPlane = 10
    shared = make_item(
        PixelMeasuresSequence=move_to_item("PixelSpacing", "SliceThickness"),
        PlaneOrientationSequence=move_to_item("ImageOrientationPatient"),
        MRTimingAndRelatedParametersSequence=move_to_item("RepetitionTime"),
        MRFOVGeometrySequence=geometry,
    )
    move_to_item("ImagePositionPatient", "AcquisitionMatrix", "ScanningSequence", "EchoTime")
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [
        make_item(
            MREchoSequence=[make_item(EffectiveEchoTime=90.0)],
            FrameContentSequence=[
                make_item(StackID="1", InStackPositionNumber=n + 1, DimensionIndexValues=[1, n + 1])
            ],
            PlanePositionSequence=[make_item(ImagePositionPatient=format_position(n))],
        )
        for n in kept
    ]
    image.NumberOfFrames, image.PixelData = len(kept), VOXELS.T[list(kept)].tobytes()
    return [image]


def write(images, directory, name="IM{}"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        image.save_as(directory / name.format(index), enforce_file_format=True)
    return directory


def run_dcm2niix(directory, scratch):
    """The directory as dcm2niix reads it by default."""
    command = [dcm2niix.bin, "-g", "i", "-w", "1", "-f", "oracle", "-o", scratch, directory]
    subprocess.run(command, check=True, capture_output=True)
    return nib.load(scratch / "oracle.nii", mmap=False)


def list_dciodvfy_errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("dicom3tools is not installed")
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "MRImage" in report
    return {line for line in report.splitlines() if line.startswith("Error")}


def assert_same_image(scan, voxels, affine, atol=0.0):
    """The same values at the same positions, in whatever order the axes are stored."""
    actual, expected = (
        nib.as_closest_canonical(nib.Nifti1Image(np.asarray(values, np.float32), matrix))
        for values, matrix in ((scan.voxels, scan.affine), (voxels, affine))
    )
    np.testing.assert_allclose(actual.affine, expected.affine, atol=2e-3)
    np.testing.assert_allclose(actual.dataobj, expected.dataobj, atol=atol, rtol=1e-6)
