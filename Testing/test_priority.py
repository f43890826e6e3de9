import os
import subprocess
import sys
from pathlib import Path

import pytest

LIKE_SLICER = """
import os, threading
from priorseg.mrml.priority import restore_priority

older = threading.Thread(target=threading.Event().wait, daemon=True)
older.start()
if os.getuid() == 0:
    os.setuid(65534)
os.setpriority(os.PRIO_PROCESS, os.getpid(), 19)
restore_priority()
print(*(os.getpriority(os.PRIO_PROCESS, one) for one in (os.getpid(), older.native_id)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_no_thread_outranks_the_main_one_for_a_user_who_may_not_raise_a_priority():
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[1] / "Logic")}
    main, older = subprocess.check_output([sys.executable, "-c", LIKE_SLICER], env=environment).split()
    assert main == older
