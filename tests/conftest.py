import gc
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from mrisr_tf.cli import main

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a TensorFlow failure takes minutes.
)
settings.load_profile("quick")


# These start first, slowest first, so that the workers finish together.
SLOW_GROUPS = ("training", "export", "test_docs.py", "models", "data_pipeline", "layers")


def get_group(item):
    return item.path.relative_to(Path(__file__).parent).parts[0]


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start the groups by their test count.
    # Workers inherit these. Each has one core, on which the idle threads of a pool would spin.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        os.environ.setdefault(name, "1")
    gc.set_threshold(50_000)  # Imports and tracing allocate millions of long-lived objects.


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """The tests of a directory share costly fixtures, so they go to one worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group(item)))
    yield
    ranks = {group: rank for rank, group in enumerate(SLOW_GROUPS)}
    items.sort(key=lambda item: ranks.get(get_group(item), len(ranks)))


def pytest_collection_finish():
    """Grappler costs more than tiny inputs do. The C++ loader and the mirrored run still use it."""
    if tf := sys.modules.get("tensorflow"):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    gc.freeze()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def assert_refused(self, *words):
        """Status 2, and one line on stderr that holds each of `words`."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        assert all(word in self.err for word in words), self.err


@pytest.fixture
def mrisr(capfd):
    """Run the command in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def real_data():
    """A directory of real scans beside the checkout, for extra tests."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real scans are not present")
    return directory


@pytest.fixture(scope="session")
def fast_model():
    """The default preset as a Keras model. Tests must not change its weights."""
    import mrisr_tf

    return mrisr_tf.load_model("fast")
