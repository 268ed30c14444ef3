"""Waiting for what another process does."""

import time

import psutil


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_idle(process):
    """Whether it uses no CPU for a while, counted in Linux's ticks of 10 ms on every system."""
    before = round(sum(process.cpu_times()[:2]), 2)
    time.sleep(0.3)
    return round(sum(process.cpu_times()[:2]), 2) == before
