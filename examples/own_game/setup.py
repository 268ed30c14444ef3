from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import marlcore

rules = Extension(
    "light_cycles.rules", ["light_cycles/rules.pyx"], include_dirs=[marlcore.get_include()]
)
setup(
    ext_modules=cythonize(
        rules,
        include_path=[str(Path(marlcore.__file__).parents[1])],  # finds an editable install too
        build_dir="build",
        force=True,  # never reuse what was built for another marlcore
    )
)
