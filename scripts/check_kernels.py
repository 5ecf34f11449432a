"""Check the Triton kernels, which the tests leave out because Triton takes a gigabyte.

pip install triton
python scripts/check_kernels.py compile   # for sm_80 and sm_90; needs no GPU
python scripts/check_kernels.py cpu       # against the NumPy twins, in Triton's interpreter
python scripts/check_kernels.py cuda      # the same on a GPU
"""

import os
import re
import subprocess
import sys
import tempfile
from itertools import product

import numpy as np
import torch
from numpy.testing import assert_allclose

from bochner._compute import device as on_device
from bochner._compute import reference
from bochner._compute.pooling import plain_gradients
from bochner.nn.functional import mean_features


def compile_for_gpus():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from bochner._compute import triton_kernels as k

    kernels = k.sum_pieces, k.pull_rows, k.pull_frequencies
    for kernel, precision, arch in product(kernels, ("fp32", "fp64"), (80, 90)):
        sizes = {
            n: v for n, v in (k.BLOCK | {"COLUMNS": k.COLUMNS}).items() if n in kernel.arg_names
        }
        types = dict.fromkeys(("out", "weights", "slopes"), "*fp32")
        types |= dict.fromkeys(("x", "turns"), f"*{precision}")
        types |= dict.fromkeys(("cuts", "owner"), "*i64") | dict.fromkeys(sizes, "constexpr")
        source = ASTSource(kernel, {n: types.get(n, "i32") for n in kernel.arg_names}, sizes)
        built = triton.compile(source, GPUTarget("cuda", arch, 32), {"enable_fp_fusion": True})
        assert not re.search(r"tf32|\batom\.", built.asm["ptx"])
        with tempfile.NamedTemporaryFile() as file:
            file.write(built.asm["cubin"])
            file.flush()
            usage = subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            )
        print(
            kernel.__name__,
            precision,
            f"sm_{arch}",
            re.search(r"REG:\d+ STACK:\d+", usage.decode())[0],
        )


def match_twins(device):
    kernels = on_device.checked_kernels(device)
    assert kernels, "they failed their own check"
    on_device.kernels_for = lambda _: kernels
    rng = np.random.default_rng(0)
    shapes = [([1], 1, 1), ([0, 0], 2, 5), ([0, 33, 1, 1100, 0], 5, 65), ([64, 32], 40, 16)]
    for (sizes, d, m), scale in product(shapes, (1, 1e4)):
        offsets = np.append(0, np.cumsum(sizes))
        x = (scale * rng.normal(size=(offsets[-1], d))).astype(np.float32)
        omega = (rng.normal(size=(m, d)) / d**0.5).astype(np.float32)
        weights, slopes = rng.random(len(x)), rng.normal(size=(len(sizes), 2 * m))
        counts = np.maximum(sizes, 1)[:, None]

        options = {"offsets": offsets, "weights": weights, "center": np.full(d, 1e5)}
        sums = on_device.fourier_sums(
            x.astype(float) + 1e5, omega, dtype="f4", device=device, **options
        )
        twin = reference.fourier_sums(x, omega, offsets, weights)
        assert_allclose(sums / counts, twin / counts, atol=1e-5)

        tensors = [torch.tensor(each, device=device, requires_grad=True) for each in (x, omega)]
        means = mean_features(*tensors, offsets)
        twin = reference.fourier_sums(x, omega, offsets, np.ones(len(x))) / counts
        assert_allclose(means.numpy(force=True), np.hstack([twin.real, twin.imag]), atol=1e-5)
        found = torch.autograd.grad(means, tensors, means.new_tensor(slopes))
        for ours, twin in zip(
            found, plain_gradients(x, omega, offsets, slopes / counts), strict=True
        ):
            assert_allclose(ours.numpy(force=True), twin, atol=1e-5 * np.abs(twin).max(initial=0))
        print(f"{sizes} rows of {d} columns times {scale:g}, at {m} frequencies: as the twins")


if __name__ == "__main__":
    if sys.argv[1:] not in (["compile"], ["cpu"], ["cuda"]):
        sys.exit(__doc__)
    os.environ["TRITON_INTERPRET"] = str(int(sys.argv[1] == "cpu"))
    compile_for_gpus() if sys.argv[1] == "compile" else match_twins(torch.device(sys.argv[1]))
