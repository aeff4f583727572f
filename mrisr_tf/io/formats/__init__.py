"""Which format a name means, and which other files belong to a scan of that name."""

import importlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from mrisr_tf.errors import InputError


@dataclass(frozen=True)
class Format:
    """A format's module, which has `read(path)` and, if writable, `write(scan, path, name)`.

    `read` leaves the values in their stored type. `write` writes to the temporary `path` the file
    that will be called `name`. A module may have `check_writable(scan, path)`.
    """

    module: str
    suffixes: tuple[str, ...]
    is_writable: bool = True
    holds_geometry: bool = True

    def load_module(self) -> ModuleType:
        """Import it on use, since the formats' libraries together take longer than a small job."""
        return importlib.import_module(f".{self.module}", __package__)


ANALYZE = Format("analyze", (".hdr", ".img"))
DICOM = Format(".dicom.writing", (".dcm",))
MATLAB = Format("matlab", (".mat",), is_writable=False)
METAIMAGE = Format("metaimage", (".mha", ".mhd"), is_writable=False)
NIFTI = Format("nifti", (".nii.gz", ".nii"))
PICTURES = (
    Format("png", (".png",), holds_geometry=False),
    Format("tiff", (".tif", ".tiff"), holds_geometry=False),
)
FORMATS = (
    NIFTI,
    Format("mgh", (".mgz", ".mgh")),
    Format("nrrd", (".nrrd",)),
    Format("nrrd", (".nhdr",), is_writable=False),
    METAIMAGE,
    ANALYZE,
    Format("npy", (".npy",), holds_geometry=False),
    *PICTURES,
    DICOM,
    MATLAB,
    Format("fastmri", (".h5", ".hdf5"), is_writable=False),
)

_MAX_TEXT_HEADER_BYTES = 2**18
_DATA_FILE = re.compile(r"^\s*(?:data ?file:|ElementDataFile\s*=)\s*(.*?)\s*$", re.MULTILINE)


def get_format(path: Path) -> Format | None:
    """Return the format that the name of `path` means, if any."""
    return next((kind for kind in FORMATS if path.name.lower().endswith(kind.suffixes)), None)


def list_suffixes(*, writable: bool = False) -> str:
    """Return the known suffixes, or only the `writable` ones, as text for a message."""
    return ", ".join(
        suffix for kind in FORMATS if kind.is_writable or not writable for suffix in kind.suffixes
    )


def check_format(path: Path) -> Format:
    """Return the format that an output's name asks for.

    A name with no suffix, or an existing directory, means DICOM. An unknown suffix may be a typo.
    """
    kind = get_format(path) or (DICOM if path.is_dir() or not path.suffix else None)
    if kind is None or not kind.is_writable:
        raise InputError(
            f"{path} is not named as a format that can be written; end it with one of "
            f"{list_suffixes(writable=True)}, or with no suffix for a DICOM directory."
        )
    return kind


def is_dicom_output(path: Path) -> bool:
    """Return whether the output name `path` means DICOM."""
    return check_format(Path(path)) is DICOM


def get_scan_stem(path: Path) -> str:
    """Return the name of `path` without its format's suffix."""
    name, kind = Path(path).name, get_format(Path(path))
    suffixes = kind.suffixes if kind else ()
    return next((name[: -len(end)] for end in suffixes if name.lower().endswith(end)), name)


def replace_extension(path: Path, suffix: str) -> Path:
    """Return `path` with `suffix` in place of its format's suffix."""
    return path.parent / (get_scan_stem(path) + suffix)


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the JSON sidecar beside the image `path`."""
    return replace_extension(path, ".json")


def get_asl_context_path(path: Path) -> Path:
    """Return the path of the aslcontext.tsv beside the image `path`, as BIDS names it."""
    is_bids_name = get_scan_stem(path).rpartition("_")[2] == "asl"
    return replace_extension(path, "context.tsv" if is_bids_name else ".aslcontext.tsv")


def get_companion_paths(path: Path) -> list[Path]:
    """Return the paths of the sidecar, b-values, b-vectors and ASL context beside `path`."""
    named_alike = [replace_extension(path, suffix) for suffix in (".json", ".bval", ".bvec")]
    return [*named_alike, get_asl_context_path(path)]


def find_conflicting_images(path: Path) -> list[Path]:
    """Return the other images beside `path` that have the same companions."""
    suffixes = (suffix for kind in FORMATS if kind is not DICOM for suffix in kind.suffixes)
    others = (replace_extension(path, suffix) for suffix in suffixes)
    return [other for other in others if other.is_file() and other not in get_image_files(path)]


def get_image_files(path: Path) -> list[Path]:
    """Return `path`, then its other half or detached data file if it has one."""
    if path.suffix.lower() in (".nhdr", ".mhd"):
        with suppress(InputError, OSError):  # Reading the image reports the cause.
            return list(dict.fromkeys([path, get_data_file(path)]))
    if get_format(path) is not ANALYZE:
        return [path]
    other = ".img" if path.suffix.lower() == ".hdr" else ".hdr"
    return [path, replace_extension(path, other.upper() if path.suffix.isupper() else other)]


def read_header_text(path: Path) -> str:
    """Return the start of an NRRD or MetaImage file, which holds its header."""
    with path.open("rb") as file:
        return file.read(_MAX_TEXT_HEADER_BYTES).decode(errors="surrogateescape")


def get_data_file(path: Path) -> Path:
    """Return the file with the voxels of the NRRD or MetaImage header `path`, which may be itself.

    Raises:
        InputError: If it is missing, or outside the header's directory, where a header from
            elsewhere could name any private file.
    """
    match = _DATA_FILE.search(read_header_text(path))
    if match is None or match[1].upper() == "LOCAL":
        return path
    name = Path(match[1])
    if name.is_absolute() or ".." in name.parts or not (path.parent / name).is_file():
        raise InputError(
            f"{path} needs its voxels in one data file in its own directory, but names "
            f"{match[1]!r:.100}; put that file beside it."
        )
    return path.parent / name
