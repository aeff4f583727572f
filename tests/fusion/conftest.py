"""One small head and its stacks, shared by the tests of fusion."""

import pytest

from tests.fusion.simulation import make_head, simulate_stack


@pytest.fixture(scope="package")
def head():
    return make_head()


@pytest.fixture(scope="package")
def stacks(head):
    """Motionless axial, coronal and sagittal stacks."""
    return [simulate_stack(head, axis) for axis in (2, 1, 0)]
