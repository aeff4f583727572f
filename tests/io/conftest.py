import pytest

from mrisr_tf import io
from mrisr_tf.errors import InputError


@pytest.fixture
def get_load_error():
    """The one line with which loading is refused."""

    def load(path, **options):
        with pytest.raises(InputError) as caught:
            io.load(path, **options)
        message = str(caught.value)
        assert "\n" not in message
        assert "Hidden" not in message
        return message

    return load
