import pytest

from mrisr_tf.training import ValidationGain
from tests.phantoms import head


def test_thick_slices_count_for_their_fraction_of_the_gain(fast_model):
    scan = head((48, 56, 6))
    plain, mixed, thick = (
        ValidationGain(fast_model, scan, factors=[2], thick_share=fraction).measure()["val_gain_db"]
        for fraction in (0, 0.25, 1)
    )
    assert abs(thick - plain) > 0.1
    assert mixed == pytest.approx(0.75 * plain + 0.25 * thick, abs=1e-4)
