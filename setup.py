"""Ships csrc/ inside the package, and builds it at once if the user's torch can be seen from here.

Under build isolation it cannot, and the extension is then built on first use.
"""

import importlib.util
import os
import shutil
import sys
import types
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

ROOT = Path(__file__).parent.resolve()

_DEBUG_FLAGS = ["-O1", "-g1", "-fno-omit-frame-pointer"]
# By the value of TORCHY_SANITIZE. The vptr check needs type information that libtorch hides.
SANITIZER_FLAGS = {
    "1": [
        *_DEBUG_FLAGS,
        "-fsanitize=address,undefined",
        "-fno-sanitize=vptr",
        "-fno-sanitize-recover=undefined",
    ],
    "threads": [*_DEBUG_FLAGS, "-fsanitize=thread"],
}


class ShipSources(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            shipped = Path(self.build_lib, "torchy", "csrc")
            shutil.rmtree(
                shipped, ignore_errors=True
            )  # An earlier build's files would be compiled.
            shutil.copytree(ROOT / "csrc", shipped)


class BuildNow(build_ext):
    """Builds as a first use would, but into the package."""

    def run(self) -> None:
        kind = os.environ.get("TORCHY_SANITIZE") or "0"
        if kind not in ("0", *SANITIZER_FLAGS):
            raise SystemExit(f"TORCHY_SANITIZE={kind!r} is not valid: use 0, 1 or threads")
        library = Path(self.get_ext_fullpath("torchy._C"))
        library.parent.mkdir(parents=True, exist_ok=True)
        objects = ROOT / "build" / f"objects-{kind}"
        built = objects / library.name
        try:
            flags = SANITIZER_FLAGS.get(kind, recipe.RELEASE_FLAGS)
            toolchain.build(toolchain.find(), built, objects, flags)
        except toolchain.CompileError as error:
            if self.inplace:  # Whoever works on Torchy wants to know now.
                raise CompileError(str(error)) from None
            self.warn(f"{error}Torchy will try again on first use.")
            return
        library.unlink(missing_ok=True)  # A running process may have it mapped.
        shutil.copy(built, library)
        recipe.seal(library)


extensions = []
if importlib.util.find_spec("torch") is not None:
    # Importing the package itself would start it.
    sys.modules["torchy"] = types.ModuleType("torchy")
    sys.modules["torchy"].__path__ = [str(ROOT / "torchy")]
    from torchy._build import BuildError, recipe, toolchain

    try:
        recipe.check_supported()
        toolchain.find()
        extensions.append(Extension("torchy._C", [], optional=True))
    except BuildError as error:
        print(f"Torchy is installed without its extension: {error}", file=sys.stderr)

setup(ext_modules=extensions, cmdclass={"build_py": ShipSources, "build_ext": BuildNow})
