"""Triton kernels, and a command that writes their IR. It needs Triton, but no GPU.

Usage: triton_kernels.py FOLDER [--all]. Without --all it writes the files of `triton_ir`.
"""

import lzma
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


@triton.jit
def softmax(out, x, rows, columns, BLOCK: tl.constexpr):
    for r in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        at = tl.arange(0, BLOCK)
        row = tl.load(x + r * columns + at, mask=at < columns, other=-float("inf"))
        powers = tl.exp(row - tl.max(row, axis=0))
        tl.store(out + r * columns + at, powers / tl.sum(powers, axis=0), mask=at < columns)


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < k) & (columns < n), other=0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


@triton.jit
def statistics(x, out, total, bins, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at < n, other=0).to(tl.float32)
    curves = tl.sin(v) + tl.log(1 + v * v) + tl.sigmoid(v) + tl.erf(v) * 0.1
    tl.store(out + at, tl.cumsum(v, 0) + curves + tl.argmax(v, 0), mask=at < n)
    tl.atomic_add(total, tl.sum(v))
    tl.atomic_add(bins + (tl.abs(v) * 4).to(tl.int32), 1, mask=at < n)


def write(folder, name, kernel, types, constant, gpu, is_aligned):
    """Told that arguments are aligned, as most tensors are, Triton vectorizes and masks without branches."""
    promises = {
        (number,): [["tt.divisibility", 16]] + [["tt.pointer_range", 32]] * type_.startswith("*")
        for number, type_ in enumerate(types)
    }
    signature = dict(zip(kernel.arg_names, [*types, "constexpr"], strict=True))
    source = ASTSource(kernel, signature, {kernel.arg_names[-1]: constant}, promises if is_aligned else {})
    compiled = triton.compile(source, target=GPUTarget("hip", gpu, 64 if gpu.startswith("gfx9") else 32))
    text = compiled.asm["llir"].replace(str(Path(triton.__file__).parents[1]), "site-packages")
    text = text.replace(str(Path(__file__).resolve().parent), "tests/gpu")
    text += f"; Triton {triton.__version__}, shared {compiled.metadata.shared}\n"
    (folder / f"{name}-{gpu}-{'aligned' if is_aligned else 'plain'}.ll.xz").write_bytes(lzma.compress(text.encode()))


def main(folder, everything):
    folder.mkdir(parents=True, exist_ok=True)
    sizes = ["i32"] * 3
    for gpu in ("gfx90a", "gfx942", "gfx1100", *["gfx950", "gfx1200"] * everything):
        for is_aligned in (False, True) if everything else [gpu != "gfx90a"]:
            write(folder, "add", add, ["*fp32"] * 3 + ["i32"], 1024, gpu, is_aligned)
            write(folder, "softmax", softmax, ["*fp32"] * 2 + ["i32"] * 2, 1024, gpu, is_aligned)
            write(folder, "statistics", statistics, ["*bf16", "*fp32", "*fp32", "*i32", "i32"], 512, gpu, is_aligned)
            if gpu == "gfx950":
                continue  # Its products use shared memory through intrinsics that the simulator refuses.
            products = [("fp16", "fp32"), ("bf16", "fp32"), ("fp32", "fp32"), ("i8", "i32"), ("fp64", "fp64")]
            for element, result in products if everything else products[:1]:
                for tile in (16, 64) if everything else [64]:
                    types = [f"*{element}", f"*{element}", f"*{result}", *sizes]
                    write(folder, f"matmul_{element}_{tile}", matmul, types, tile, gpu, is_aligned)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--all" in sys.argv)
