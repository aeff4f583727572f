from dataclasses import replace

import numpy as np
import pytest
from bidsschematools.schema import load_schema
from scipy import ndimage

from mrisr_tf import InputError, degrade, io
from mrisr_tf.acquisition.image_type import (
    NotIntensityImageError,
    classify_image,
    classify_metadata,
    validate_intensity_image,
)
from mrisr_tf.acquisition.labels import resize_labels
from mrisr_tf.scan import Scan
from tests.phantoms import head, nifti, oblique_affine, resample, with_noise

IMAGE = head((64, 60, 6))
TISSUES = np.choose(np.digitize(IMAGE, [300, 625, 875]), [0, 2, 41, 2035])
X, Y, _ = np.indices(IMAGE.shape) / 20
PHASE = np.angle(with_noise(IMAGE * np.exp(2j * (X * X - Y)), 20))
RANDOM = np.random.default_rng(0)


def make_scan(voxels, **header):
    return Scan(voxels=np.asarray(voxels, np.float32), affine=oblique_affine(), **header)


def make_points(*values):
    voxels = np.zeros(IMAGE.shape)
    voxels[5 + 9 * np.arange(len(values)), 21, 1] = values
    return voxels


VOXELS = {
    "magnitude": {
        "plain": IMAGE,
        "8-bit": np.rint(IMAGE / 4),
        "12-bit, saturated": np.rint(5 * IMAGE).clip(0, 4095) * (IMAGE > 300),
        "masked": np.rint(IMAGE) * (IMAGE > 300),
        "NaN outside": np.where(IMAGE > 300, IMAGE, np.nan),
        "one negative voxel": IMAGE * (IMAGE > 300) - make_points(1e-6),
        "cubic undershoot": ndimage.shift(IMAGE * (IMAGE > 300), (0.5, 0.5, 0)),
        "sinc undershoot": resample(IMAGE, (128, 120, 6)).real,
        "12-bit noise": RANDOM.integers(0, 4096, IMAGE.shape),
        "repeated planes": np.rint(IMAGE).repeat(4, 0),
        "fractions": TISSUES / 3,
        "blank": 0 * IMAGE,
        "uniform": 0 * IMAGE + 1,
    },
    "signed": {
        "z-scored": (IMAGE - IMAGE.mean()) / IMAGE.std(),
        "negated": -IMAGE,
        "real part": IMAGE * np.cos(PHASE),
        "one negative lesion": IMAGE - make_points(900),
        "symmetric noise": RANDOM.uniform(-1, 1, IMAGE.shape),
    },
    "phase": {
        "radians": PHASE,
        "masked": PHASE * (IMAGE > 300),
        "positive radians": PHASE % (2 * np.pi),
        "Siemens": np.rint(PHASE * 4095 / np.pi),
        "12-bit": np.rint((PHASE + np.pi) * 4095 / (2 * np.pi)),
    },
    "labels": {
        "tissues": TISSUES,
        "negative background": TISSUES - 1,
        "mask": 255 * (IMAGE > 300),
        "repeated planes": TISSUES.repeat(4, 0),
        "two boxes": np.pad(np.ones((16, 8, 2)) * np.repeat([1, 2], 8)[:, None, None], 4),
        "one voxel": make_points(1),
        "landmarks": make_points(1, 2, 3, 4),
        "series, blank first": np.stack([0 * IMAGE, TISSUES == 2, TISSUES == 41], 3),
    },
}


@pytest.mark.parametrize(
    ("expected", "case"), [(kind, case) for kind, cases in VOXELS.items() for case in cases]
)
@pytest.mark.filterwarnings("error")
def test_values_are_classified(expected, case):
    assert classify_image(make_scan(VOXELS[expected][case])).image_type == expected


NAMES = {
    None: "T1 t1_in_phase T1-out-of-phase gre_FA_15 gre_fa15 sub-FA_acq-phase_T1w gre_field_mapping"
    " sub-01_part-mag_MEGRE sub-01_desc-mask_T2w philips_T1 phantom T1_masked"
    " t1_vibe_arterial_phase T1_delayed_phase dce_phase2 t1_opp_phase MAP012_T1w PROB_01_T2w",
    "phase": "sub-01_part-phase_T1w gre_e2_ph swi_Pha phase sub-01_phasediff brain_phase",
    "map": "sub-01_FA dti_FA_2mm dti_MD adc_to_t1 T1_map t1_pve_0 sub-01_label-GM_probseg",
    "labels": "sub-01_desc-brain_mask aparc+aseg tumour_seg labelmap FA_mask sub-01_dseg",
    "signed": "sub-01_part-real_T1w psir_real gre_imaginary",
}


@pytest.mark.parametrize("expected", NAMES)
def test_names_are_classified(expected):
    for name in NAMES[expected].split():
        assert getattr(classify_metadata(name), "image_type", None) == expected, name


def test_names_agree_with_the_bids_schema():
    rules = load_schema().rules.files
    for rule, expected in [
        (rules.raw.anat.nonparametric, None),
        (rules.raw.anat.parametric, "map"),
        (rules.raw.fmap.parametric, "map"),
        (rules.raw.anat.defacemask, "labels"),
        (rules.raw.func.phase, "phase"),
    ]:
        for suffix in set(rule.suffixes) - {"UNIT1"}:  # MP2RAGE's T1-weighted image.
            found = classify_metadata(f"sub-01_{suffix}")
            assert getattr(found, "image_type", None) == expected, suffix


@pytest.mark.parametrize(
    ("code", "expected"),
    [("M", "magnitude"), ("P", "phase"), ("ADC", "map"), ("T1 MAP", "map"), ("R", "signed")],
)
def test_header_codes_are_classified(code, expected):
    scan = make_scan(IMAGE, image_type_codes=("ORIGINAL", "PRIMARY", code, "ND"))
    assert classify_image(scan).image_type == expected


def test_values_decide_between_labels_and_an_image_whatever_the_name():
    assert classify_image(make_scan(np.rint(IMAGE), name="brainmask")).image_type == "magnitude"
    for name in ("brainmask", "tissue_map"):
        assert classify_image(make_scan(TISSUES, name=name)).image_type == "labels"


def test_phase_is_refused_with_its_cause_unless_the_option_overrides_it():
    scan = make_scan(PHASE)
    for cause, header in {
        "values wrap": {},
        "ImageType contains 'P'": {"image_type_codes": ("P",)},
        "Units are rad": {"fields": {"Units": "rad"}},
        "name contains 'ph'": {"name": "gre_e2_ph"},
    }.items():
        with pytest.raises(NotIntensityImageError, match=f"e2.nii is a phase image .*{cause}"):
            validate_intensity_image(replace(scan, **header), "e2.nii")
    assert validate_intensity_image(scan, "e2.nii", image_type="map")[:2] == ("map", "option")
    assert classify_image(scan, estimate=False).image_type == "signed"


def test_labels_that_nibabel_scaled_into_int16_are_still_labels(tmp_path):
    image = nifti(TISSUES.astype(np.float32))
    image.set_data_dtype(np.int16)
    image.to_filename(tmp_path / "scaled.nii")
    stored = io.load(tmp_path / "scaled.nii")
    assert not np.array_equal(stored.voxels, TISSUES)
    assert classify_image(stored).image_type == "labels"
    np.testing.assert_array_equal(resize_labels(stored, factor=1).voxels, TISSUES)


def test_degrade_and_evaluate_refuse_labels_too(mrisr, tmp_path):
    labels = tmp_path / "seg.nii"
    nifti(TISSUES.astype(np.int16)).to_filename(labels)
    mrisr("degrade", labels, tmp_path / "out.nii", "--factor", 2).assert_refused("label map")
    mrisr("evaluate", labels).assert_refused("label map")
    with pytest.raises(InputError, match="label map"):
        degrade(TISSUES, factor=2)
