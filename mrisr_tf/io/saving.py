"""Writing a scan with its companions, so that nothing is lost and nothing is left half-written."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from mrisr_tf._utils import files
from mrisr_tf.errors import InputError
from mrisr_tf.io import dicom
from mrisr_tf.io.companions import CompanionFinder
from mrisr_tf.io.finding import PathLike
from mrisr_tf.io.formats import (
    DICOM,
    NIFTI,
    PICTURES,
    check_format,
    find_conflicting_images,
    get_companion_paths,
    get_format,
    get_image_files,
    get_sidecar_path,
    replace_extension,
)
from mrisr_tf.io.formats.picture import orient_upright
from mrisr_tf.io.gradients import format_tables
from mrisr_tf.io.sidecar import format_sidecar, read_sidecar
from mrisr_tf.io.values import choose_stored_dtype
from mrisr_tf.scan import ScanBase


def save(
    scan: ScanBase,
    path: PathLike,
    *,
    provenance: Mapping[str, Any] | None = None,
    checksum: bool = False,
) -> None:
    """Write a scan with its sidecar, gradients and ASL context, replacing any that exist.

    All are written under hidden names. The image is renamed last, so if it exists, they all do.

    Args:
        scan: What to write. A `VolumeSeries` is written to NIfTI one volume at a time.
        path: Its name picks the format. With no suffix, it is a directory of DICOM files.
        provenance: Fields to add to the sidecar.
        checksum: Add `OutputSHA256`, the value of `hash_output(path)`, to the sidecar.

    Raises:
        InputError: If the format cannot hold the scan, or another image's companion would change.
        MrisrError: If writing fails.

    Example:
        >>> save(load("t2.nii.gz"), "for-slicer.nrrd")
    """
    path, provenance = Path(path), dict(provenance or {})
    check_writable(scan, path)
    kind = check_format(path)
    if kind is not NIFTI:
        scan = scan.load_voxels()
    if kind in PICTURES:
        scan = orient_upright(scan.load_voxels())
    options = {"provenance": provenance} if kind is DICOM else {}
    images = get_image_files(path)
    if get_format(path) is None:
        _check_only_own_files(path)
        images = [path.resolve()]
    elif path.is_dir():
        raise InputError(f"{path} is a directory; give the output file's name.")
    sidecar, *tables = get_companion_paths(path)
    with ExitStack() as renames:
        written = [renames.enter_context(files.write_atomically(image)) for image in images]
        for image, temporary in zip(images, written, strict=True):
            kind.load_module().write(scan, temporary, image.name, **options)
        stale = list(images)

        def write_companion(companion: Path, text: str | None) -> None:
            if companion.is_file() and companion.read_text(errors="replace") != text:
                _check_unshared([companion], path)
            if text is None:
                stale.append(companion)
            else:
                written.append(renames.enter_context(files.write_atomically(companion)))
                written[-1].write_text(text)

        for table, text in zip(tables, format_tables(scan), strict=True):
            write_companion(table, text)
        if checksum:
            provenance["OutputSHA256"] = _hash_contents(written)
        text = format_sidecar(scan, provenance, holds_geometry=kind.holds_geometry)
        write_companion(sidecar, text)
        for old in stale:  # An old image must never lie beside new companions.
            if old == images[0] or not old.is_dir():
                files.remove_path(old)


def list_output_files(path: Path) -> list[Path]:
    """Return the image files and every companion that `save` to `path` writes or deletes."""
    return [*get_image_files(path), *get_companion_paths(path)]


def hash_output(path: Path) -> str:
    """Return the SHA-256 of the image at `path` and its tables, without its sidecar."""
    return _hash_contents(p for p in list_output_files(path) if p != get_sidecar_path(path))


def check_output(path: Path, scan_source: Path, *, overwrite: bool) -> None:
    """Raise `InputError`, before any work, if `path` cannot be created or would destroy data.

    Args:
        path: The output.
        scan_source: The input, which is never replaced, nor are its companions.
        overwrite: Allow an existing output, and its companions, to be replaced.
    """
    kind, outputs = check_format(path), list_output_files(path)
    if any(_is_same(out, source) for out in outputs for source in get_image_files(scan_source)):
        raise InputError(f"{path} is the input, which is never replaced; choose another name.")
    if get_format(scan_source) not in (None, DICOM):
        shared = get_companion_paths(scan_source)
        # Only a directory above the input can hold a companion that it inherits.
        if path.parent.resolve() in map(Path.resolve, scan_source.absolute().parents):
            shared += CompanionFinder().find(scan_source).paths
        if names := [own.name for own in shared if any(_is_same(own, out) for out in outputs)]:
            raise InputError(
                f"{path} would share {names[0]} with the input; choose another name or directory."
            )
    _check_unshared(list(filter(Path.exists, get_companion_paths(path))), path)
    overwrite = overwrite or _is_deleted_result(path)
    if get_format(path) is None:
        _check_dicom_directory(outputs.pop(0), scan_source, overwrite=overwrite)
    elif kind is DICOM and path.is_file() and not dicom.is_own_output(path):
        raise InputError(f"{path} was not written by mrisr, so it is kept; choose another name.")
    for output in outputs:
        if output.is_symlink() and not (overwrite or output.exists()):  # As DataLad leaves a file.
            raise InputError(f"{output} is a dangling link; pass --overwrite to replace it.")
        files.check_output(output, overwrite=overwrite)


def check_writable(scan: ScanBase, path: Path) -> None:
    """Raise `InputError` if the format that `path` names cannot hold `scan`."""
    choose_stored_dtype(scan)
    if check := getattr(check_format(path).load_module(), "check_writable", None):
        check(scan, path)


def _hash_contents(paths: Iterable[Path]) -> str:
    groups = (files.list_files(path) if path.is_dir() else [path] for path in paths)
    return files.hash_files(file for group in groups for file in group if file.is_file())


def _check_unshared(companions: list[Path], path: Path) -> None:
    if companions and (others := _find_other_images(path)):
        raise InputError(
            f"{path} would share {companions[0].name} with {others[0].name}; choose another name."
        )


def _find_other_images(path: Path) -> list[Path]:
    """The images, earlier DICOM results included, whose companions `path` would take."""
    directory, file = replace_extension(path, ""), replace_extension(path, ".dcm")
    is_result = any(map(dicom.is_own_output, directory.glob("*1.dcm")))
    others = find_conflicting_images(path) + [directory] * is_result
    others += [file] * dicom.is_own_output(file)
    return [other for other in others if not _is_same(other, path)]


def _is_deleted_result(path: Path) -> bool:
    """Whether only the companions of an earlier result remain at `path`."""
    images = get_image_files(path)
    with suppress(InputError):
        is_own = {"Operation", "Version"} <= read_sidecar(get_sidecar_path(path)).keys()
        return is_own and not any(p.is_file() or p.is_symlink() or any(p.glob("*")) for p in images)
    return False


def _check_dicom_directory(directory: Path, source: Path, *, overwrite: bool) -> None:
    if directory.is_file():
        raise InputError(f"{directory} is a file; choose another name for the DICOM directory.")
    if directory.resolve() in source.resolve().parents:
        raise InputError(f"{directory} holds the input; name a new directory for the DICOM series.")
    if _is_same(directory, Path()) or os.path.ismount(directory.resolve()):
        raise InputError(
            f"{directory} is in use; name a new directory inside it for the DICOM series."
        )
    _check_only_own_files(directory)
    if directory.is_dir() and any(directory.iterdir()) and not overwrite:
        raise InputError(f"{directory} already exists; pass --overwrite to replace it.")


def _check_only_own_files(directory: Path) -> None:
    if directory.is_dir() and not all(map(dicom.is_own_output, directory.iterdir())):
        raise InputError(
            f"{directory} is a directory that holds other files; name a new or empty directory "
            "for a DICOM series, or a file such as out.nii.gz."
        )


def _is_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
