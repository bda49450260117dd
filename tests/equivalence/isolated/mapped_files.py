"""Tensors that are mapped from a file, which is then written again."""

import fcntl
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from support.values import whole

SIZE = 256 * 256


def _in_new_folder(case):
    @functools.wraps(case)
    def run():
        with tempfile.TemporaryDirectory() as folder:
            return case(Path(folder, "weights"))

    return run


def _mapped(path, seed=0):
    whole(SIZE, seed=seed).numpy().tofile(path)
    return torch.from_file(str(path), size=SIZE).view(256, 256)


def _overwrite(path):
    with open(path, "r+b") as file:
        file.write(np.full(SIZE, 5, np.float32).tobytes())


def _copy_over(path, copy):
    np.full(SIZE, 5, np.float32).tofile(other := path.with_name("other"))
    copy(other, path)


def _write_through_a_mapping(path):
    np.memmap(path, np.float32, "r+")[:] = 5


@_in_new_folder
def case_reads_before_and_after_each_kind_of_writer(path):
    writers = [
        _overwrite,
        _write_through_a_mapping,
        lambda path: _copy_over(path, shutil.copyfile),
        lambda path: _copy_over(path, lambda *paths: subprocess.run(["cp", *paths], check=True)),
        lambda path: _copy_over(path, os.replace),
    ]
    results, x = [], whole(512, 256, seed=1)
    for number, write in enumerate(writers):
        weight = _mapped(own := path.with_name(str(number)))
        for _ in range(5):
            (x @ weight).sum().item()
        before = weight.double(), x @ weight
        write(own)
        results += [*before, weight * 2, x @ weight]
    return results


@_in_new_folder
def case_file_that_was_already_open_for_writing(path):
    weight = _mapped(path)
    with open(path, "r+b", buffering=0) as file:
        before = weight * 2
        file.write(bytes(4 * SIZE))
        return before, weight * 2


@_in_new_folder
def case_file_cut_short(path):
    total = (_mapped(path) * 2).sum(0)
    os.truncate(path, 0)
    return total


@_in_new_folder
def case_checkpoint_converted_in_place(path):
    results = []
    for save, load in [(torch.save, lambda p: torch.load(p, mmap=True)), (save_file, load_file)]:
        own = path.with_name(f"{save.__name__}.bin")
        save({"first": whole(300, 300), "second": whole(70_000, seed=1)}, own)
        save({name: value.half() for name, value in load(own).items()}, own)
        results.append(dict(sorted(load(own).items())))
    return results


@_in_new_folder
def case_writer_holds_the_gil_with_a_short_switch_interval(path):
    sys.setswitchinterval(1e-5)
    torch.save(whole(1024, 1024), path)
    table = torch.load(path, mmap=True).sin()
    largest = table.amax(1).tolist()  # The table is consumed, and not stored.
    torch.save(torch.zeros(4), path)
    return largest, table


@_in_new_folder
def case_file_rewritten_by_a_forked_child(path):
    torch.set_num_threads(1)  # Eager's child would hang on OpenMP.
    weight, x = _mapped(path), whole(512, 256, seed=1)
    for _ in range(5):
        (x @ weight).sum().item()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        before = x @ weight
        _overwrite(path)
        os.write(writer, repr([before.max().item(), (x @ weight).max().item()]).encode())
        os._exit(0)
    os.waitpid(child, 0)
    return os.read(reader, 100), x @ weight


@_in_new_folder
def case_many_files_leave_no_descriptor_open(path):
    kept = [_mapped(path.with_name(str(number)), number) for number in range(300)]
    total = sum(weight[0] for weight in kept).tolist()
    del kept
    if runtime := sys.modules.get("torchy"):
        runtime.stats.snapshot()
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return total, [link for link in links if link.startswith(str(path.parent))]


@_in_new_folder
def case_a_lock_on_the_file_is_kept(path):
    weight = _mapped(path)
    take_lock = (
        "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    )
    with open(path, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        (weight * 2).sum().item()
        return subprocess.run(
            [sys.executable, "-c", take_lock, path], capture_output=True
        ).returncode


@_in_new_folder
def case_program_closes_descriptors_that_it_did_not_open(path):
    weight = _mapped(path)
    (weight * 2).sum().item()
    os.closerange(3, 64)
    with open(path.with_name("log"), "wb", buffering=0) as log:
        del weight
        torch.ones(3).sort()
        return log.write(b"done")


@_in_new_folder
def case_saving_over_it_while_signals_arrive(path):
    torch.save(torch.eye(600), path)
    product = weight = torch.load(path, mmap=True)
    for _ in range(40):
        product = product @ weight
    before = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        torch.save(torch.zeros(600, 600), path)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    return product.sum().item(), torch.load(path).sum().item()
