"""Small studies on disk."""

import json

import nibabel as nib

from tests.phantoms import head, nifti

SHAPE = (20, 24, 3)


def write_scan(path, voxels=None, **sidecar):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nifti(head(SHAPE) if voxels is None else voxels), path)
    if sidecar:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    return path


def write_bids(root, *names):
    for name in names:
        write_scan(root / f"{name}.nii.gz")
    description = {"Name": "Phantoms", "BIDSVersion": "1.10.0"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    return root


def names_in(directory, pattern="*"):
    paths = (path for path in directory.rglob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix() for path in paths}


def read_json(path):
    return json.loads(path.read_text())


def summarize_outcomes(outcomes):
    return {outcome.entry.label: outcome.reason or outcome.status for outcome in outcomes}
