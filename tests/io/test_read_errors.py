import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrisr_tf import io
from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.read_errors import translate_read_errors
from tests.io.malformed_headers import MALFORMED_HEADER_WRITERS, MORE_THAN_STORED, PAST_THE_LIMIT
from tests.io.samples import SAMPLES, write_sample

EDITS = st.lists(
    st.tuples(st.integers(0, 400) | st.integers(0, 2500), st.integers(0, 255)), max_size=4
)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_corrupted_file_gives_a_scan_or_one_line(name, tmp_path, capfd):
    path = write_sample(name, tmp_path)
    whole = io.load(path)
    originals = {file: file.read_bytes() for file in sorted(tmp_path.rglob("*")) if file.is_file()}

    @settings(max_examples=12)
    @given(st.sampled_from(list(originals)), EDITS, st.none() | st.floats(0, 0.9))
    def check(corrupted_file, edits, kept_fraction):
        data = bytearray(originals[corrupted_file])
        for index, value in edits:
            data[index % len(data)] = value
        corrupted_file.write_bytes(
            data if kept_fraction is None else data[: int(len(data) * kept_fraction)]
        )
        with tempfile.TemporaryDirectory() as directory:
            try:
                scan = io.load(path)
                io.save(scan, Path(directory) / "out.nii")
                outcome = ["out.json", "out.nii"]
                assert edits or np.array_equal(scan.voxels, whole.voxels)
            except InputError as error:
                outcome = [] if "\n" not in str(error) else "one line"
            finally:
                corrupted_file.write_bytes(originals[corrupted_file])
            assert sorted(file.name for file in Path(directory).iterdir()) == outcome

    check()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", MALFORMED_HEADER_WRITERS)
def test_a_header_that_declares_too_many_voxels_is_refused(name, tmp_path, get_load_error):
    MALFORMED_HEADER_WRITERS[name](tmp_path / name, PAST_THE_LIMIT)
    assert "past the limit" in get_load_error(tmp_path / name)
    MALFORMED_HEADER_WRITERS[name](tmp_path / name, MORE_THAN_STORED)
    assert any(
        cause in get_load_error(tmp_path / name) for cause in ("cut off", "declares 500 frames")
    )


def test_the_limits_lie_above_real_use():
    check_size((1280, 1280, 1280), "A whole brain at 0.2 mm")
    check_size((256, 256, 72, 1000), "A series of 1,000 volumes")
    with pytest.raises(InputError, match="past the limit of 4096 a side and 8,589,934,592 in all"):
        check_size((2048, 2048, 2049), "A volume")


def test_a_mat_file_that_crashes_its_parser_is_refused(tmp_path, get_load_error):
    path = write_sample("kspace.mat", tmp_path)
    data = bytearray(path.read_bytes())
    data[192] = 0  # The type of the values, which SciPy looks up unchecked.
    path.write_bytes(data)
    assert "damaged" in get_load_error(path)


@pytest.mark.parametrize("name", ["one.nii.gz", "scan.mgz", "gzip.nrrd", "slice.png", "one.mha"])
def test_a_checksum_is_checked(name, tmp_path, get_load_error):
    path = write_sample(name, tmp_path)
    data = bytearray(path.read_bytes())
    data[-14 if name == "slice.png" else -6] ^= 1
    path.write_bytes(data)
    assert "damaged" in get_load_error(path)


def test_missing_empty_and_mislabelled_files_are_distinguished(tmp_path, get_load_error):
    assert "does not exist" in get_load_error(tmp_path / "a.nii")
    assert "no DICOM image" in get_load_error(tmp_path)
    (tmp_path / "a.nii").touch()
    assert "is empty" in get_load_error(tmp_path / "a.nii")
    for name, cause in {"a.nii": "NIfTI header", "a.txt": ".nrrd", "a.hdr": "put a.img"}.items():
        (tmp_path / name).write_text("<html>Not found</html>")
        assert cause in get_load_error(tmp_path / name)
    assert "leave out --series" in get_load_error(write_sample("one.nii", tmp_path), series="3")


@pytest.mark.parametrize("name", ["one.nii", "raw.nrrd", "classic"])
@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_a_bug_in_the_package_is_not_attributed_to_the_file(name, error, tmp_path, monkeypatch):
    def fail(*_):
        raise error("a bug")

    path = write_sample(name, tmp_path)
    monkeypatch.setattr("numpy.atleast_3d", fail)
    with pytest.raises(error, match="a bug"):
        io.load(path)


def test_only_the_reading_thread_s_warnings_are_hidden(tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        with translate_read_errors(tmp_path), ThreadPoolExecutor(1) as pool:
            warnings.warn("Hidden", stacklevel=1)
            pool.submit(warnings.warn, "from another thread").result()
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["from another thread"]
