"""Tensors keep their meaning across threads and processes that synchronise properly."""

import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.multiprocessing as mp
from support.values import N, rand
from torch.utils.data import DataLoader, Dataset

TIMEOUT = 30


def case_results_outlive_their_thread():
    """Results and in-place writes issued by a thread that has exited are complete."""
    x, box = rand(N), []

    def work(step):
        x.mul_(0.5).add_(step)
        box.append(x.abs() * 2 - x)

    for step in range(6):
        thread = threading.Thread(target=work, args=(step,))
        thread.start()
        thread.join()
    return box, x


def case_other_thread_overwrites_input_after_event():
    """A write by another thread after an event does not reach results issued before it."""
    x = rand(N)
    issued, written = threading.Event(), threading.Event()

    def overwrite():
        issued.wait(TIMEOUT)
        x.mul_(0).add_(7)
        x.tolist()
        written.set()

    thread = threading.Thread(target=overwrite)
    thread.start()
    before = (x * 2 + 1).abs()
    issued.set()
    written.wait(TIMEOUT)
    after = (x * 2 + 1).abs()
    thread.join()
    return after, before


def case_pipeline_of_threads():
    """Unread tensors can be passed down a pipeline of live threads that extend and edit them."""
    first, second, done = queue.Queue(), queue.Queue(), queue.Queue()

    def stage(source, sink, scale):
        while (item := source.get(timeout=TIMEOUT)) is not None:
            item.add_(1)
            sink.put(item * scale - 1)
        sink.put(None)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(stage, first, second, 2.0)
        pool.submit(stage, second, done, -0.5)
        inputs = [rand(N, seed=seed) * 3 for seed in range(12)]
        for item in [*inputs, None]:
            first.put(item)
        outputs = [done.get(timeout=TIMEOUT).numpy().copy() for _ in inputs]
    return outputs, inputs


def case_threads_read_one_result_at_once():
    """Several threads may read the same unread result together; its writes happen once."""
    x, barrier = torch.arange(N), threading.Barrier(4)

    def read(shared, offset):
        barrier.wait(TIMEOUT)
        return (shared + offset).sum().item()

    totals = []
    with ThreadPoolExecutor(4) as pool:
        for _ in range(15):
            shared = x.add_(1) * 3 % 1013
            totals.append(list(pool.map(read, [shared] * 4, range(4))))
    return totals, x


def case_dataloader_workers_read_computed_data():
    """Forked workers see tensors computed just before, and return the ones they compute."""

    class Rows(Dataset):
        def __init__(self):
            self.rows = rand(6, N) * 2 + 1
            self.rows[::2].neg_()

        def __len__(self):
            return 6

        def __getitem__(self, index):
            return self.rows[index].abs() * 2 + torch.rand(N), index

    torch.manual_seed(9)
    loader = DataLoader(Rows(), 2, num_workers=2, timeout=TIMEOUT, multiprocessing_context="fork")
    return [(rows * 2, index.clone()) for rows, index in loader]


def case_fork_with_unread_results():
    """A forked child sees earlier results; shared writes issued earlier happen only once."""
    shared = torch.zeros(N).share_memory_()
    private = rand(N)
    private.mul_(2).add_(1)
    shared.add_(1)
    result = private * private
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            torch.set_num_threads(1)
            private.zero_()
            with os.fdopen(writer, "wb") as pipe:
                pipe.write((result + shared).numpy().tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        received = np.frombuffer(pipe.read(), dtype=np.float32).copy()
    os.waitpid(pid, 0)
    return received, shared.clone(), private, result


def case_queue_shares_memory_with_child():
    """A tensor put on a queue is shared, and each side sees writes made before a signal."""
    context = mp.get_context("fork")
    inbox, written = context.Queue(), context.Event()

    def child():
        torch.set_num_threads(1)
        inbox.get(timeout=TIMEOUT).mul_(3).add_(1)
        written.set()

    process = context.Process(target=child)
    process.start()
    x = rand(N) * 2 - 1
    before = x * x + 1
    inbox.put(x)
    written.wait(TIMEOUT)
    after = x * x + 1
    process.join(TIMEOUT)
    inbox.close()
    inbox.join_thread()
    return process.exitcode, x.is_shared(), after, before
