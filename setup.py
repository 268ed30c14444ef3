"""Builds every .pyx under marlcore/_ext. MARLCORE_SANITIZE adds bounds checks and sanitizers."""

import itertools
import multiprocessing
import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext

SANITIZE = os.environ.get("MARLCORE_SANITIZE")  # such as "address,undefined"
CHECKED = bool(SANITIZE)
EXT = Path("marlcore/_ext")
VECTORS = sorted(EXT.glob("games/vectors/*.h"))
SHARED = "marlcore._ext.cython_shared"

# No fused multiply-adds and no -march: results must not depend on the CPU that built or runs them.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-pthread"]
SANITIZERS = ["-O1", "-g1", f"-fsanitize={SANITIZE}", "-fno-sanitize-recover=all"]


def extensions(sources: list[Path]) -> list[Extension]:
    flags = FLAGS + SANITIZERS if CHECKED else FLAGS
    modules = [
        Extension(
            ".".join(source.with_suffix("").parts),
            [str(source)],
            include_dirs=[numpy.get_include(), str(EXT / "include"), str(source.parent)],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
            extra_compile_args=flags,
            extra_link_args=flags,
            depends=[
                *map(str, source.parent.glob("*.h")),
                *map(str, (EXT / "include").glob("*.h")),
                *map(str, VECTORS if (source.parent / "portable.c").exists() else ()),
            ],
        )
        for source in sources
    ]
    # The code for memoryviews and functions is compiled once, rather than into every module.
    return cythonize(
        [Extension(SHARED, [], extra_compile_args=flags, extra_link_args=flags), *modules],
        shared_utility_qualified_name=SHARED,
        nthreads=os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0,
        quiet=True,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "nonecheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "autotestdict": False,
            "show_performance_hints": False,
        },
    )


class CountingBuild(build_ext):
    """Says which module it has come to, since the whole build takes minutes."""

    begun = itertools.count(1)

    def build_extension(self, extension: Extension) -> None:
        print(f"[{next(self.begun)}/{len(self.extensions)}] {extension.name}", flush=True)
        super().build_extension(extension)


def packages() -> list[str]:
    """`marlcore.wrappers` is read from its own folder, as a zip turns the symlink into a file."""
    skipped = ["*__pycache__", "marlcore.wrappers*"]
    core = find_namespace_packages(include=["marlcore", "marlcore.*"], exclude=skipped)
    wrappers = find_namespace_packages("python_wrappers", exclude=skipped)
    return [*core, "marlcore.wrappers", *(f"marlcore.wrappers.{name}" for name in wrappers)]


if __name__ == "__main__":
    setup(
        packages=packages(),
        package_dir={"marlcore": "marlcore", "marlcore.wrappers": "python_wrappers"},
        # The Makefile has compiled in place already, where its progress can be seen.
        ext_modules=[]
        if "MARLCORE_BUILT" in os.environ
        else extensions(sorted(EXT.rglob("*.pyx"))),
        cmdclass={"build_ext": CountingBuild},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
