"""Fine-tune MiniLM with the Hugging Face Trainer, under eager and under Torchy.

Compares the loss curves, shows how memory develops, and loads Torchy's checkpoint without Torchy.
"""

import argparse
import importlib
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import call_in_new_process, import_torchy, peak_megabytes

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LOG_EVERY = 10
LOSS_TOLERANCE = 0.02
TOPICS = [
    ["rain", "wind", "frost", "thunder", "fog", "sunshine"],
    ["bread", "soup", "cheese", "pepper", "rice", "honey"],
    ["train", "ferry", "bicycle", "tram", "lorry", "taxi"],
]


class Run(NamedTuple):
    losses: list[float]
    peaks_mb: list[float]
    seconds: float


def examples(tokenizer: Any) -> list[dict[str, Any]]:
    """Generated word lists, each labelled with the topic that most of its words come from."""
    rng = random.Random(0)
    rows = []
    for _ in range(2000):
        topics = [rng.randrange(len(TOPICS)) for _ in range(rng.randint(3, 12))]
        text = " ".join(rng.choice(TOPICS[topic]) for topic in topics)
        rows.append({**tokenizer(text), "label": statistics.mode(sorted(topics))})
    return rows


def train(steps: int, folder: str, lazy: bool) -> Run:
    if lazy:
        import_torchy()
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=3)
    losses, peaks = [], []

    def on_log(*_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            losses.append(float(logs["loss"]))
            peaks.append(peak_megabytes())

    recorder = transformers.TrainerCallback()
    recorder.on_log = on_log
    arguments = transformers.TrainingArguments(
        folder, max_steps=steps, logging_steps=LOG_EVERY, save_steps=steps, disable_tqdm=True
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=examples(tokenizer), processing_class=tokenizer
    )
    trainer.add_callback(recorder)
    trainer.remove_callback(transformers.PrinterCallback)
    start = time.perf_counter()
    trainer.train()
    return Run(losses, peaks, time.perf_counter() - start)


def checkpoint_distance(first: Path, second: Path) -> float:
    """The largest difference between the weights of two checkpoints, loaded without Torchy."""
    load = importlib.import_module("transformers").AutoModelForSequenceClassification
    pairs = zip(*(load.from_pretrained(path).parameters() for path in (first, second)), strict=True)
    return max(float((a - b).detach().abs().max()) for a, b in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fine_tune", description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    if steps < LOG_EVERY:
        parser.error(f"--steps must be at least {LOG_EVERY}")
    with tempfile.TemporaryDirectory() as eager_folder, tempfile.TemporaryDirectory() as folder:
        eager = call_in_new_process(train, steps, eager_folder, False)
        lazy = call_in_new_process(train, steps, folder, True)
        checkpoints = [Path(root, f"checkpoint-{steps}") for root in (eager_folder, folder)]
        distance = call_in_new_process(checkpoint_distance, *checkpoints)
    for name, run in (("eager", eager), ("torchy", lazy)):
        quarters = [run.peaks_mb[(len(run.peaks_mb) - 1) * part // 4] for part in range(1, 5)]
        print(
            f"{name}: loss {run.losses[0]:.4f} to {run.losses[-1]:.4f} in {run.seconds:.1f} s;"
            f" peak after each quarter {', '.join(f'{peak:.0f}' for peak in quarters)} MB"
        )
    gap = max(abs(a - b) for a, b in zip(eager.losses, lazy.losses, strict=True))
    print(f"largest gap between the losses {gap:.1e}, and between the weights {distance:.1e}")
    return int(gap > LOSS_TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
