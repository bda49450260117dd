"""`torchy cache`: show or clear the compiled kernels on disk."""


def cache(clear: bool) -> None:
    from torchy.compiler import cache as kernel_cache

    if clear:
        print(f"Removed {_count(kernel_cache.clear())}.")
    kernels, size = kernel_cache.usage()
    print(f"{kernel_cache.directory()}: {_count(kernels)}, {size / 1024:,.0f} KiB")


def _count(kernels: int) -> str:
    return "1 kernel" if kernels == 1 else f"{kernels} kernels"
