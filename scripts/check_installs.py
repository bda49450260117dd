"""Install Torchy as users do, each way in a fresh environment outside the clone, and try it.

Each install must leave torch as it was, pass `torchy doctor` and be lazy. The plain ways share one
build, which the first makes on first use. Each build then runs the demo and the equivalence cases.
"""

import argparse
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLAIN_WAYS = [
    f"{tool}-{form}" for tool in ("pip", "uv") for form in ("path", "git", "sdist", "wheel")
]
WAYS = [*PLAIN_WAYS, "no-isolation"]
# What the equivalence cases import, and what an install without isolation builds with.
BESIDE_TORCH = [
    "numpy",
    "onnx",
    "onnxscript",
    "pytest",
    "pytest-xdist",
    "safetensors",
    "setuptools",
]
PROGRAM = "import torch, torchy; x = torch.ones(3) + 1; print(torchy.is_pending(x), x.tolist())"


def run(*command: str | Path, **variables: str) -> str:
    """Returns all that it printed."""
    words = list(map(str, command))
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.run(words, env=os.environ | variables, errors="replace", **output)
    require(process.returncode == 0, f"{shlex.join(words)} failed:\n{process.stdout}")
    return process.stdout


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"check_installs: {problem}")


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"))


def torch_files(environment: Path) -> dict[str, int]:
    """A reinstall, even of the same version, makes new files."""
    records = site_packages(environment).glob("torch-*.dist-info/RECORD")
    return {record.parent.name: record.stat().st_ino for record in records}


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.clone, self.tools, self.base = folder / "clone", folder / "tools", folder / "base"
        self.uv = self.tools / "bin/uv"
        self.built = False

    def prepare(self) -> None:
        listing = run(
            "git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"
        )
        for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.clone / name)
        git = ["git", "-C", self.clone, "-c", "user.name=Torchy", "-c", "user.email=torchy@invalid"]
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
            run(*git, *words)
        for name in ("tests", "docs"):  # With no package beside them.
            shutil.copytree(self.clone / name, self.folder / name)

        for environment in (self.tools, self.base):
            run(self.options.python, "-m", "venv", environment)
        run(self.tools / "bin/pip", "install", "uv")
        installer = self.installer("uv" if self.options.torch_from_uv else "pip", self.base)
        run(*installer, f"torch=={self.options.torch}")
        run(*self.installer("uv", self.base), *BESIDE_TORCH)

    def installer(self, tool: str, environment: Path) -> list[str | Path]:
        python = environment / "bin/python"
        if tool == "uv":
            return [self.uv, "pip", "install", "--python", python]
        return [python, "-m", "pip", "install"]

    @functools.cached_property
    def distributions(self) -> Path:
        run(self.uv, "build", "--python", self.tools, "--out-dir", self.folder / "dist", self.clone)
        return self.folder / "dist"

    def source(self, form: str) -> str | Path:
        if form in ("sdist", "wheel"):
            return next(self.distributions.glob("*.whl" if form == "wheel" else "*.tar.gz"))
        return f"git+{self.clone.as_uri()}" if form == "git" else self.clone

    def install(self, way: str) -> Path:
        environment = self.folder / way
        run(self.options.python, "-m", "venv", "--without-pip", environment)
        packages = site_packages(self.base), site_packages(environment)
        shutil.copytree(*packages, copy_function=os.link, dirs_exist_ok=True)
        if way in PLAIN_WAYS:
            tool, form = way.split("-")
            run(*self.installer(tool, environment), self.source(form))
        else:
            run(*self.installer("pip", environment), "--no-build-isolation", self.clone)
        require(torch_files(environment) == torch_files(self.base), f"{way} replaced torch")
        return environment

    def check(self, way: str) -> None:
        programs = self.install(way) / "bin"
        plain = way in PLAIN_WAYS
        builds_now = plain and not self.built
        variables = {"TORCHY_BUILD_DIR": str(self.folder / ("builds" if plain else "no-builds"))}
        if not builds_now:
            variables["CXX"] = "no-compiler-is-needed"
        *progress, result = run(programs / "python", "-c", PROGRAM, **variables).splitlines()
        require(result == "True [2.0, 2.0, 2.0]", f"{way} is not lazy: {progress} {result}")
        require(bool(progress) == builds_now, f"{way} printed {progress}")
        self.built |= plain
        report = run(programs / "torchy", "doctor", **variables)
        if builds_now or not plain:
            print(*progress, report.partition("\n\n")[0], sep="\n")
            run(programs / "torchy", "bench", "--repeats=1", **variables)
            cases = [self.folder / "tests" / name for name in self.options.tests.split(",")]
            pytest = [programs / "python", "-m", "pytest", "-q", "--numprocesses=2", *cases]
            print(run(*pytest, OMP_WAIT_POLICY="passive", **variables).splitlines()[-1])
        print(f"{way}: passed", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", help=f"by default, all of: {' '.join(WAYS)}")
    parser.add_argument("--python", default=sys.executable, help="the interpreter")
    parser.add_argument("--torch", default="2.13.0", help="its version")
    parser.add_argument("--torch-from-uv", action="store_true", help="install it with uv, not pip")
    parser.add_argument("--tests", default="equivalence,hooks", help="paths within tests/")
    options = parser.parse_args()
    if unknown := set(options.ways) - set(WAYS):
        parser.error(f"unknown way {min(unknown)!r}: use {', '.join(WAYS)}")
    options.python = os.path.abspath(shutil.which(options.python) or options.python)
    for name in [name for name in os.environ if name.startswith(("TORCHY", "PYTHONPATH"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="torchy-installs-") as folder:
        os.chdir(folder)
        os.environ["TORCHY_CACHE_DIR"] = os.path.join(folder, "kernels")
        check = Check(options, Path(folder))
        check.prepare()
        for way in dict.fromkeys(options.ways or WAYS):
            check.check(way)


if __name__ == "__main__":
    main()
