"""`torchy cache`: show or clear the compiled kernels on disk."""


def cache(clear: bool) -> None:
    from torchy.compiler import cache as kernel_cache

    kernels, size = kernel_cache.usage()
    if clear:
        kernel_cache.clear()
        left, size_left = kernel_cache.usage()
        print(f"Removed {_describe(kernels - left, size - size_left)}")
        kernels, size = left, size_left
    print(f"{kernel_cache.directory()}: {_describe(kernels, size)}")


def _describe(kernels: int, size: int) -> str:
    return f"{kernels} {'kernel' if kernels == 1 else 'kernels'}, {size / 1024:,.0f} KiB"
