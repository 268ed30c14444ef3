"""Without memfd, affinity, cgroups or fork, results are the same and nothing is left behind."""

import pytest

from tests.python_envs.scripts import run_script


@pytest.fixture
def run_like_macos(tmp_path, monkeypatch):
    """Runs a script. By `sitecustomize`, every interpreter that it starts is like macOS too."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import tests.support.like_macos")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.chdir(tmp_path)
    yield lambda text: run_script(tmp_path, text)
    assert not list(temporary.glob("marlcore*"))


def test_workers_threads_and_compiled_objects(run_like_macos):
    run_like_macos(
        """
        import os, signal
        from functools import partial
        import psutil, pytest
        import marlcore
        from marlcore import machine
        from marlcore.testing import check_env
        from examples.games.couriers import Couriers
        from tests.support.leaks import census
        from tests.support.small_envs import Counter, assert_same, zeros

        assert machine.permitted_cpus() == os.cpu_count()
        assert machine.permitted_memory() == psutil.virtual_memory().total

        class Telling(Counter):
            def facts(self):
                return os.getpid(), hasattr(os, "sched_getaffinity")

        def play(env):
            return [env.reset(seed=0), *(env.step(zeros(env)) for _ in range(7))]

        before, factory = census(), partial(Telling, 3, 50_000)
        with marlcore.vectorize(factory, 4, num_workers=0) as env:
            expected = play(env)
        with marlcore.vectorize(factory, 4, num_workers=2) as env:
            assert_same(play(env), expected)
            assert census()[2] == 0
            pid, has_affinity = env.call("facts")[0]
            assert pid != os.getpid() and not has_affinity
            os.kill(pid, signal.SIGKILL)
            with pytest.raises(marlcore.EnvError, match="SIGKILL"):
                env.step(zeros(env))
            assert_same(play(env), expected)
        del env
        assert census()[:2] == before[:2]
        check_env(marlcore.make("spread", 64))
        check_env(marlcore.make(Couriers, 4))
        """
    )


@pytest.mark.heavy
def test_a_runs_processes_and_a_studys_jobs(run_like_macos, tmp_path):
    pytest.importorskip("torch")
    from marlcore.studies import sweep
    from tests.studies.small import study, weights
    from tests.training.support import have_same_weights, tiny

    run_like_macos(
        """
        import os, sys
        from types import SimpleNamespace
        from marlcore.studies import sweep
        from marlcore.training.runs import processes
        from tests.studies.small import study
        from tests.training.support import tiny

        processes.sys = SimpleNamespace(**vars(sys) | {"platform": "darwin"})
        del os.fork
        tiny("CartPole-v1", "run_like_macos", processes=2)
        sweep(study(seeds=1), "study_like_macos", jobs=2)
        """
    )
    tiny("CartPole-v1", tmp_path / "run", processes=2)
    assert have_same_weights(tmp_path / "run", tmp_path / "run_like_macos")
    (job,) = sweep(study(seeds=1), tmp_path / "study", jobs=2)
    twin = tmp_path / "study_like_macos" / job.relative_to(tmp_path / "study")
    assert weights(twin) == weights(job)
