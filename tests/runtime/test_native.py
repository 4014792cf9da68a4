import ctypes

import pytest

from sdtvm.runtime.native import native_module

WRITES = """
define i32 @__tvm_ffi_answer(ptr %self, ptr %arguments, i32 %count, ptr %result) {{
  %cell = getelementptr ptr, ptr %arguments, i64 1
  %place = load ptr, ptr %cell
  store i64 {}, ptr %place
  ret i32 0
}}
"""


@pytest.mark.parametrize(("linker", "entries"), [("cc", 2), ("false", 0), (None, 0)])
def test_it_is_linked_and_cached_by_its_text_or_else_run_by_the_jit(linker, entries, tmp_path, monkeypatch):
    monkeypatch.setenv("SDTVM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("shutil.which", lambda _: linker)
    for number in (7, 8, 7):
        (tmp_path / "answer.ll").write_text(WRITES.format(number))
        native_module(tmp_path / "answer.ll", "answer").call(place := (ctypes.c_int64 * 1)())
        assert place[0] == number
    assert len(list(tmp_path.glob("binaries/*"))) == entries
