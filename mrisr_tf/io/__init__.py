"""Reading and writing scans. A file's name picks its format."""

from mrisr_tf.io.companions import CompanionFinder, parse_bids_name
from mrisr_tf.io.dicom import list_series, load_series
from mrisr_tf.io.dicom.series import Series, matches_pattern
from mrisr_tf.io.finding import PathLike, find_scans, is_volume
from mrisr_tf.io.formats import get_scan_stem, get_sidecar_path, is_dicom_output, nifti
from mrisr_tf.io.images import ScanSource, convert_like, list_sources, load_image
from mrisr_tf.io.loading import load
from mrisr_tf.io.saving import check_output, check_writable, hash_output, list_output_files, save

__all__ = [
    "CompanionFinder",
    "PathLike",
    "ScanSource",
    "Series",
    "check_output",
    "check_writable",
    "convert_like",
    "find_scans",
    "get_scan_stem",
    "get_sidecar_path",
    "hash_output",
    "is_dicom_output",
    "is_volume",
    "list_output_files",
    "list_series",
    "list_sources",
    "load",
    "load_image",
    "load_series",
    "matches_pattern",
    "nifti",
    "parse_bids_name",
    "save",
]
