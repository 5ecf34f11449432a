"""Compile the projection for each kind of processor, and count what its inner loop does.

Run it with no arguments. It needs none of those processors, since nothing is executed.
"""

import os
import re
import subprocess
import sys

# The triple, the processor, its features, and how its multiply-adds and its stack are written.
X86 = r"vfmadd\d+ps.*%([yz]mm\d+)$", r"mm.*%r[sb]p\)|%r[sb]p\).*mm"
TARGETS = {
    "AVX2": ("x86_64-linux-gnu", "haswell", "+avx2,+fma", *X86),
    "AVX-512": ("x86_64-linux-gnu", "skylake-avx512", "+avx512f", *X86),
    "NEON": ("aarch64-linux-gnu", "neoverse-n1", "+neon", r"fmla\s+(v\d+)", r"\sq\d+.*\[(sp|x29)"),
}


def assembly(triple, cpu, features):
    import llvmlite.binding as llvm
    import numba
    import numpy as np

    from bochner._compute.angles import pack, project

    matrix, panels = numba.float32[:, ::1], numba.typeof(pack(np.ones((1, 1))))
    project.compile((matrix, matrix, numba.intp, panels, matrix, numba.intp))
    code = project.inspect_llvm(project.signatures[0])
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3)
    module = llvm.parse_assembly(re.sub(r"(?m)^target .*", "", code))
    module.triple, module.data_layout = triple, str(machine.target_data)
    for function in module.functions:  # Numba's helpers are already fitted to the host
        if not function.is_declaration and not function.name.startswith("_ZN7bochner"):
            function.linkage = "available_externally"
    return machine.emit_assembly(module)


def count(name):
    *target, multiply_add, stack = TARGETS[name]
    code = assembly(*target)
    if "%rsp, %rbp" not in code:  # so it is no frame pointer, and may point anywhere
        stack = stack.replace("[sb]", "s")
    blocks = re.findall(r"(?ms)^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", code)
    loops = [body[: body.rindex(label)] for label, body in blocks if label + "\n" in body]
    lines = max(loops, key=lambda body: len(re.findall("(?m)" + multiply_add, body))).splitlines()
    sums = [found[1] for line in lines if (found := re.search(multiply_add, line))]
    loads = sum(
        2 if "ldp" in line else bool(re.search(r"\(.*mm|\sld\w+\s+[{qsd]", line)) for line in lines
    )
    spills = sum(bool(re.search(stack, line)) for line in lines)
    print(f"| {name} | {len(set(sums))} | {loads / len(sums):.2f} | {spills} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        count(sys.argv[1])
        sys.exit()
    print("| target | independent sums | loads for each multiply-add | spills |", flush=True)
    for name, (_, _, features, *_) in TARGETS.items():
        # Numba sizes the block by these features, and knows only the host's own family.
        own = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features.replace("+neon", "")}
        subprocess.run([sys.executable, __file__, name], env=os.environ | own, check=True)
