import operator
import os
import time
from contextlib import closing

import pytest

from connectome_runtime.worker import CrashError, Worker


def test_a_worker_stays_warm_and_is_replaced_after_a_crash_or_a_hang():
    with closing(Worker()) as worker:
        first = worker.call(os.getpid)
        with pytest.raises(CrashError, match="ZeroDivisionError"):
            worker.call(operator.truediv, 1, 0)
        with pytest.raises(FileNotFoundError):
            worker.call(os.stat, "no such file")
        assert worker.call(os.getpid) == first != os.getpid()
        with pytest.raises(CrashError, match="stopped after"):
            worker.call(time.sleep, 60, timeout=0.1)
        with pytest.raises(CrashError, match=r"died twice \(status 3\)"):
            worker.call(os._exit, 3)
        assert worker.call(os.getpid) != first
