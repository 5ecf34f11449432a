"""The block of sums that AVX-512 gets, run here in whatever registers this processor has."""

import os
import subprocess
import sys

CODE = """
from unittest.mock import patch
import numpy as np
with patch("numba.core.codegen.get_host_cpu_features", lambda: "+avx512f"):
    from bochner._compute import simd
from bochner._compute import fourier, reference
assert simd.ABREAST == 4
rng = np.random.default_rng(0)
x, offsets = rng.normal(size=(300, 5)), np.array([0, 0, 7, 200, 300])
x[250] *= 1e4  # whose tile is projected in double precision
omega = rng.normal(size=(103, 5)) * (np.arange(103)[:, None] // 20 != np.arange(5))
omega[64:, 0], omega[32:48] = 0, 2 * omega[:16]
fast = fourier.fourier_sums(x, omega, offsets=offsets, doubling=True)
np.testing.assert_allclose(fast, reference.fourier_sums(x, omega, offsets, np.ones(300)), atol=1e-3)
"""


def test_a_block_of_four_panels_gives_the_sums_of_its_twin(tmp_path):
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CPU_FEATURES"}
    env["NUMBA_CACHE_DIR"] = str(tmp_path)  # so that no other test loads these loops
    subprocess.run([sys.executable, "-c", CODE], env=env, check=True)
