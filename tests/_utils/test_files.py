import errno

import pytest

from mrisr_tf._utils.files import check_output, remove_path, write_atomically
from mrisr_tf.errors import InputError, MrisrError


def test_a_file_gets_its_name_only_when_it_is_finished(tmp_path):
    with write_atomically(tmp_path / "a.txt") as temporary:
        temporary.write_text("done")
        assert [path.name[0] for path in tmp_path.iterdir()] == ["."]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "done")]


def test_a_failure_keeps_the_old_file_and_clears_the_new(tmp_path):
    def fail():
        with write_atomically(tmp_path / "a") as temporary:
            (temporary / "part").mkdir(parents=True)
            raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a").write_text("old")
    with pytest.raises(MrisrError, match="No space left"):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_removing_a_link_keeps_what_it_points_to(tmp_path):
    (tmp_path / "directory" / "kept").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "directory")
    remove_path(tmp_path / "link")
    remove_path(tmp_path / "absent")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["directory", "kept"]


def test_an_output_may_not_be_a_directory_or_the_input(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(InputError, match="is a directory"):
        check_output(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="is the input"):
        check_output(tmp_path / "a", source=tmp_path / "a", overwrite=True)
