"""Turns kernel descriptions (docs/kernels.md) into machine code.

Importing this package is cheap: LLVM is loaded by the first call that needs it.
"""


def load_kernel(text: str) -> int:
    """The address of the described kernel's code, which stays loaded until the process ends."""
    from torchy.compiler import loader

    return loader.load(text)


def kernel_ir(text: str, target: str | None = None) -> str:
    """The LLVM IR for `host`, `avx2`, `avx512` or `neon`; by default, for the target in use."""
    from torchy.compiler import generator, targets

    return generator.generate(text, targets.find(target))


def kernel_assembly(text: str, target: str | None = None) -> str:
    from torchy.compiler import machine, targets

    return machine.assembly(kernel_ir(text, target), targets.find(target))


def cache_hits() -> int:
    """How many kernels this process has read from the disk cache."""
    from torchy.compiler import cache

    return cache.hits()
