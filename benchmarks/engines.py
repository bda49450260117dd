"""Time float32 models under Torchy, beside their exports to ONNX Runtime and OpenVINO.

Each engine runs in a process of its own, on the same number of threads, and the processes take
turns. A speed-up is the median, over the turns, of the faster engine's time divided by Torchy's.
Needs `scripts/setup benchmarks,engines`.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import catalog, speed
from benchmarks.processes import call_in_new_process, import_torchy, steady_malloc

ENGINES = ("onnxruntime", "openvino")
MODES = ("eager", "torchy", *ENGINES)


class Case(NamedTuple):
    model: str
    shape: tuple[int, ...]  # Of token ids, or of images.


CASES = {
    "bert_1x64": Case("google-bert/bert-base-uncased", (1, 64)),
    "bert_8x128": Case("google-bert/bert-base-uncased", (8, 128)),
    "minilm_1x16": Case("sentence-transformers/all-MiniLM-L6-v2", (1, 16)),
    "minilm_32x64": Case("sentence-transformers/all-MiniLM-L6-v2", (32, 64)),
    "resnet50": Case("microsoft/resnet-50", (1, 3, 224, 224)),
    "vit_base": Case("google/vit-base-patch16-224", (1, 3, 224, 224)),
}


def input_of(case: Case) -> np.ndarray:
    random = np.random.default_rng(0)
    if len(case.shape) == 2:
        return random.integers(1000, 20000, case.shape)
    return random.standard_normal(case.shape, dtype=np.float32)


def load(case: Case) -> Any:
    import torch
    from transformers import AutoModel

    class HiddenState(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(case.model)

        def forward(self, given: torch.Tensor) -> Any:
            return self.model(given).last_hidden_state

    return HiddenState().eval()


def export(case: Case, path: str) -> int:
    """Write the model for its one shape, and return the number of threads that PyTorch uses."""
    import torch

    torch.onnx.export(load(case), (torch.tensor(input_of(case)),), path, verbose=False)
    return torch.get_num_threads()


def build(mode: str, case: Case, path: str, threads: int) -> Callable[[], Any]:
    given = input_of(case)
    if mode == "onnxruntime":
        runtime = importlib.import_module("onnxruntime")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Between turns.
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: given}
        return lambda: session.run(None, feed)[0]
    if mode == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then uses a stub.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        core = importlib.import_module("openvino").Core()
        request = core.compile_model(path, "CPU", settings).create_infer_request()
        return lambda: request.infer([given])[0]
    import torch

    if mode == "torchy":
        import_torchy()
    model, tensor = load(case), torch.tensor(given)

    def step() -> Any:
        with torch.inference_mode():
            return model(tensor).numpy()

    return step


def serve(pipe: Connection, mode: str, case: Case, path: str, threads: int) -> None:
    step = build(mode, case, path, threads)
    pipe.send(np.array(step()))
    while count := pipe.recv():
        start = time.perf_counter()
        for _ in range(count):
            step()
        pipe.send((time.perf_counter() - start) / count)


def measure(case: Case, path: str, turns: int) -> list[dict[str, float]]:
    """The seconds per step of each mode, in each turn."""
    threads = call_in_new_process(export, case, path)
    context = multiprocessing.get_context("spawn")
    pipes, results = {}, {}
    for mode in MODES:
        pipes[mode], other_end = context.Pipe()
        context.Process(
            target=serve, args=(other_end, mode, case, path, threads), daemon=True
        ).start()
        other_end.close()
        results[mode] = pipes[mode].recv()
        if (off := speed.worst_error([results["eager"]], [results[mode]])) > speed.TOLERANCE:
            raise SystemExit(f"{mode} differs from eager by {off:.1e}")

    def ask(mode: str, count: int) -> float:
        time.sleep(0.03)  # Lets the previous process's threads stop spinning.
        pipes[mode].send(count)
        return float(pipes[mode].recv())

    count = max(1, round(speed.BLOCK_SECONDS / ask("eager", 1)))
    orders = [np.roll(MODES, turn).tolist() for turn in range(speed.WARM_BLOCKS + turns)]
    blocks = [{mode: ask(mode, count) for mode in order} for order in orders]
    for pipe in pipes.values():
        pipe.send(0)
    return blocks[speed.WARM_BLOCKS :]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--turns", type=int, default=7, help="timed blocks per mode")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    steady_malloc()
    os.environ.update(catalog.QUIET_LIBRARIES, ORT_DISABLE_TELEMETRY="1")

    speedups = []
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TORCHY_CACHE_DIR"] = folder
            blocks = measure(CASES[name], str(Path(folder, "model.onnx")), args.turns)
        times = {mode: statistics.median(block[mode] for block in blocks) for mode in MODES}
        peer = min(ENGINES, key=times.__getitem__)
        speedups.append(statistics.median(block[peer] / block["torchy"] for block in blocks))
        columns = " | ".join(f"{mode} {1e3 * seconds:.3g} ms" for mode, seconds in times.items())
        print(f"{name}: {columns} | {speedups[-1]:.2f}x over {peer}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
