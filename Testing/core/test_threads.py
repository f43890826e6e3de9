import sys

import numpy as np
import pytest
import SimpleITK as sitk
from threadpoolctl import threadpool_info, threadpool_limits

import priorseg
from priorseg.core.sampling import smooth
from priorseg.core.threads import _pools, one_blas_thread, shared_out, wheel_pools
from priorseg.organ.phantom import pelvic_phantom


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_users_threads_come_back_when_the_last_of_overlapping_calls_ends():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2):
        before = threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() >= before


def test_the_wheels_threads_are_held_without_threadpoolctl_as_in_slicer(monkeypatch):
    import scipy.linalg  # noqa: F401

    wheels = [pool["filepath"] for pool in threadpool_info() if "libs" in pool["filepath"] and "blas" in pool["prefix"]]
    if not wheels:
        pytest.skip("numpy and scipy are not from wheels with OpenBLAS")
    assert len(list(wheel_pools())) == len(wheels)
    with threadpool_limits(2):
        monkeypatch.setitem(sys.modules, "threadpoolctl", None)
        _pools.cache_clear()
        with one_blas_thread():
            assert threads() == {1}
        assert threads() == {2}
    _pools.cache_clear()


def test_smoothing_outside_any_job_wakes_no_blas_thread(monkeypatch):
    seen, matmul = set(), np.matmul
    monkeypatch.setattr(np, "matmul", lambda *factors, out: seen.update(threads()) or matmul(*factors, out=out))
    with threadpool_limits(2):
        smooth(np.ones((8, 8)), [1, 1])
    assert seen == {1}


def test_shared_work_keeps_its_order_may_nest_and_hands_on_an_error():
    def squares(count):
        return sum(shared_out(lambda n: n * n, range(count), 10**6))

    assert shared_out(squares, range(1, 40), 10**6) == [(n - 1) * n * (2 * n - 1) // 6 for n in range(1, 40)]
    for broken in range(4):
        with pytest.raises(ZeroDivisionError):
            shared_out(lambda n, broken=broken: 1 / (n - broken), range(4), 10**6)


def test_a_registration_is_the_same_on_one_thread_and_on_two():
    fields, before = [], sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    try:
        for count in (1, 2):
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(count)
            fields.append(priorseg.register(pelvic_phantom(3).image, pelvic_phantom(1).image).deformation.field)
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(before)
    np.testing.assert_array_equal(*fields)
