import subprocess
import sys

import pytest

CALLER = """
from qdepot.rl.jit.decorators import jit_kernel
from .callee import get_value
@jit_kernel
def call_callee(): return get_value()
"""
CALLEE = "from qdepot.rl.jit.decorators import jit_inline\n@jit_inline\ndef get_value(): return {}"
SCRIPT = "from toy.caller import call_callee; print(call_callee(), len(call_callee.stats.cache_hits))"


@pytest.mark.slow
def test_kernel_cache_is_invalidated_when_a_callee_source_file_changes(tmp_path):
    (package := tmp_path / "toy").mkdir()
    (package / "caller.py").write_text(CALLER)

    def run_script(value):
        (package / "callee.py").write_text(CALLEE.format(value))
        return subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, text=True).split()

    assert [run_script(1), run_script(1), run_script(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
