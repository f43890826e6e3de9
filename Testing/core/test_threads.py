from threadpoolctl import threadpool_info, threadpool_limits

from priorseg.core.threads import one_blas_thread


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
