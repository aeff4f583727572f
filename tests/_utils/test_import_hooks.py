import importlib
import importlib.util
import sys

from mrisr_tf._utils.import_hooks import call_after_import


def test_the_callback_runs_once_the_import_has_ended(tmp_path, monkeypatch):
    (tmp_path / "hooked.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    values = []
    call_after_import("hooked", lambda: values.append(sys.modules["hooked"].VALUE))
    importlib.util.find_spec("hooked")
    assert values == []
    importlib.import_module("hooked")
    assert values == [7]
    call_after_import("hooked", lambda: values.append(8))
    assert values == [7, 8]
    del sys.modules["hooked"]
