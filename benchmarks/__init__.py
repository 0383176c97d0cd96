"""Benchmarks that are too slow or too timing-dependent to run as tests."""

from hardware.ipc.scheduling import limit_blas_threads

limit_blas_threads()  # as the command line does
