import json
from dataclasses import replace

import numpy as np

from mrisr_tf.inference import description
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.scan import Scan
from tests.acquisition.stacks import make_texture, simulate_stack
from tests.phantoms import head, with_noise

STACK = simulate_stack(make_texture(), slice_thickness=4, slice_axis=2)
STRIPED = STACK.replace_voxels(STACK.voxels * np.resize(np.float32([1.03, 0.97]), 24))


def test_each_field_has_its_source_and_axes_have_anatomical_names():
    plan = plan_upscaling(STRIPED, voxel_size=1)
    fields = {row.name: row for row in description.describe_acquisition(STRIPED, plan.acquisition)}
    assert fields["Slice axis"][1:] == ("superior-inferior (--slice-axis 2)", "header")
    assert fields["Slice stripes"].source == "estimate"
    assert fields["Slice stripes"].value.startswith("6.")
    as_json = json.loads(json.dumps(description.convert_to_json(plan)))
    assert as_json["output"] == {"shape": [96, 96, 96], "voxel_size": [1, 1, 1]}
    assert as_json["acquisition"]["sources"]["slice_axis"] == "header"


def test_the_mismatch_names_its_assumptions():
    sentence = description.describe_mismatch(plan_upscaling(STRIPED, voxel_size=1), 0.4)
    assert all(words in sentence for words in ("0.40%", "slice profile", "intensity scales"))
    assert "slice" not in description.describe_mismatch(plan_upscaling(STRIPED), 0.4)


def test_hints_fit_the_scan():
    def get_hints(scan, **options):
        text = " ".join(description.describe_plan(plan_upscaling(scan, **options)))
        return {option for option in ("--voxel-size 1", "--denoise") if option in text}

    clean = Scan(voxels=head((96, 96, 4)), affine=np.diag([2, 2, 5, 1.0]))
    noisy = clean.replace_voxels(np.abs(with_noise(clean.voxels, 70)).astype("f"))
    assert get_hints(clean) == {"--voxel-size 1"}
    assert get_hints(noisy) == {"--voxel-size 1", "--denoise"}
    assert get_hints(noisy, voxel_size=1, denoise=True) == set()
    assert get_hints(replace(clean, b_values=np.array([1000.0]))) == set()
