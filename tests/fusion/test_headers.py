"""What names and headers say about a stack's contrast."""

import numpy as np
import pytest

from mrisr_tf import InputError
from mrisr_tf.fusion.headers import find_header_conflict, has_contrast_agent, validate_headers
from mrisr_tf.scan import Scan


def make_scan(name="", shape=(4, 4, 4), **fields):
    return Scan(voxels=np.ones(shape, np.float32), affine=np.eye(4), name=name, fields=fields)


@pytest.mark.parametrize(
    "name",
    [
        "T1Gd-sag",
        "t1gd",
        "T1wGd",
        "T1GD",
        "sub-01_ce-gad_T1w",
        "sub-01_ce-x_T1w",
        "AX T1 +C",
        "t1_post",
        "T1CE",
        "t1ce20200101",
        "t1_se_cor_KM",
        "T1 PostContrast",
        "pre-op_T1Gd",
        "pre_T1Gd",
        "T1Gd_pre-op",
        "sub-01_space-native_ce-gad_T1w",
        "T1 Dotarem",
    ],
)
def test_name_shows_a_contrast_agent(name):
    assert has_contrast_agent(make_scan(name))


@pytest.mark.parametrize(
    "name",
    [
        "T1-ax",
        "t1_cor",
        "T1cor",
        "t2_space",
        "sub-GD01_ses-post_T1w",
        "T1 pre Gd",
        "sub-01_ce-none_T1w",
        "T1 non-contrast",
        "T2 post fossa",
        "post-op_T1",
        "T1 w/o contrast",
        "T1 ohne KM",
        "T1 unenhanced",
        "sub-01_ce-pre_T1w",
        "series-004-1f2ce04f",
    ],
)
def test_name_shows_no_contrast_agent(name):
    assert not has_contrast_agent(make_scan(name))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ContrastBolusIngredient": "UNKNOWN"}, "only the second has a contrast agent"),
        ({"EchoTime": 0.01}, "EchoTime is 100 and 10 ms"),
        ({"RepetitionTime": 0.5}, "RepetitionTime is 4000 and 500 ms"),
        ({"RepetitionTime": 9, "InversionTime": 2.5}, "only one has an InversionTime, of 2500 ms"),
    ],
)
def test_header_shows_another_contrast(fields, cause):
    assert cause in find_header_conflict(
        make_scan(EchoTime=0.1, RepetitionTime=4), make_scan(**fields)
    )


def test_directory_shows_a_contrast_agent_and_never_denies_one():
    scans = [make_scan("ax"), make_scan("cor")]
    with pytest.raises(InputError, match="only the second has a contrast agent"):
        validate_headers(scans, ["T1/ax.nii", "T1Gd/cor.nii"])
    with pytest.raises(InputError, match="only the second has a contrast agent"):
        validate_headers([scans[0], make_scan("post")], ["a/ax.nii", "pre/post.nii"])
    validate_headers(scans, ["axial/ax.nii", "coronal/cor.nii"])


def test_bids_names_show_different_heads():
    conflict = find_header_conflict(make_scan("sub-01_T2w"), make_scan("sub-02_T2w"))
    assert "different heads: their names hold sub-01 and sub-02" in conflict


def test_somewhat_different_times_are_one_contrast():
    first, second = (
        make_scan(EchoTime=0.1, RepetitionTime=4),
        make_scan(EchoTime=0.08, RepetitionTime=6),
    )
    assert find_header_conflict(first, second) is None


@pytest.mark.parametrize(
    ("shape", "cause"), [((4, 4, 4, 2), "b has 2 volumes"), ((4, 4, 1), "at least 3 slices")]
)
def test_series_and_single_slices_are_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        validate_headers([make_scan(), make_scan(shape=shape)], "ab")
