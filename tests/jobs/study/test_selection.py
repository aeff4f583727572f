import pytest

from mrisr_tf.jobs.study.selection import (
    find_bids_skip_reason,
    find_file_skip_reason,
    find_skip_reason,
    is_label_name,
    remove_counters,
)


@pytest.mark.parametrize(
    "name",
    [
        "t1_mprage_sag_p2_iso",
        "AX FSE T2",
        "ADNI_Sag3D MPRAGE",
        "Ax T2 FLAIR PROPELLER",
        "t2_tse_tra_dark-fluid",
        "T1_FA_15",
        "PH_T1",
        "EPI_001_T1",
        "forrest_T1",
        "hku6a_T1-55mT",
        "hippocampus_locus_coeruleus",
        "",
    ],
)
def test_anatomical_names_are_taken(name):
    assert find_skip_reason(name, ["ORIGINAL", "PRIMARY", "M", "GR", "IR"]) is None


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("AAHead_Scout_64ch-head-coil", "a localiser"),
        ("3-Plane Loc SSFSE", "a localiser"),
        ("localizer1", "a localiser"),
        ("dwi2", "diffusion"),
        ("SURVEY", "a localiser"),
        ("gre_field_mapping", "a field map"),
        ("ep2d_diff_tra_ADC", "a derived map"),
        ("dti_64dir_FA", "a derived map"),
        ("sub-01_T1map", "a derived map"),
        ("Ax DWI b1000", "diffusion"),
        ("rsfMRI_MB4", "BOLD"),
        ("swi_e2_ph", "a phase image"),
        ("t1_to_mni0GenericAffine", "a transform"),
    ],
)
def test_other_names_give_their_reason(name, reason):
    assert find_skip_reason(name) == reason


@pytest.mark.parametrize(
    ("codes", "reason"),
    [
        (["ORIGINAL", "PRIMARY", "LOCALIZER"], "a localiser"),
        (["ORIGINAL", "PRIMARY", "P"], "a phase image"),
        (["DERIVED", "PRIMARY", "DIFFUSION", "ADC"], "a derived map"),
        (["DERIVED", "SECONDARY", "MPR"], "a reformatted copy"),
        (["ORIGINAL", "PRIMARY", "M", "EP"], "echo-planar"),
    ],
)
def test_a_header_tells_what_a_name_does_not(codes, reason):
    assert find_skip_reason("series", codes) == reason


@pytest.mark.parametrize(
    ("stem", "reason"),
    [
        ("BOLD5000_s2_T2w", None),
        ("REST-meta_07_t1_run2", None),
        ("survey12_FLAIR", None),
        ("MAP041_mprage", None),
        ("DTI03_FSPGR", None),
        ("REST07_anat", None),
        ("DTI03_swi_ph", "a phase image"),
        ("p01_T1_dwi", "diffusion"),
        ("p01_T2_map", "a derived map"),
        ("localizer_t1", "a localiser"),
        ("sub-01_part-phase_T1w", "a phase image"),
    ],
)
def test_words_before_an_anatomical_suffix_are_a_subject_code(stem, reason):
    assert find_file_skip_reason(stem) == reason


def test_a_mask_name_is_left_for_the_voxels_to_confirm():
    assert is_label_name("t1_brainmask")
    assert find_file_skip_reason("t1_brainmask") is None


@pytest.mark.parametrize("suffix", ["MTsat", "T1rho", "UNIT1", "Chimap"])
def test_parametric_bids_suffixes_are_maps(suffix):
    assert find_bids_skip_reason("anat", {"sub": "01"}, suffix) == "a derived map"


@pytest.mark.parametrize("suffix", ["T2starw", "MEGRE", "MP2RAGE", "MTS", "MTR", "VFA", "angio"])
def test_weighted_bids_suffixes_are_taken(suffix):
    assert find_bids_skip_reason("anat", {"sub": "DTI01", "acq": "rest"}, suffix) is None


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("gre_e1", "gre_e12", True),
        ("p01_T2", "p12_T2", True),
        ("p01_T1", "p01_T2", False),
        ("scan7", "scan8", False),
    ],
)
def test_only_counters_are_removed_from_a_protocol_name(first, second, is_same):
    assert (remove_counters(first) == remove_counters(second)) is is_same
