"""Let heat spread through a plate from one hot edge."""

import torch


def main() -> None:
    plate = torch.full((1024, 1024), 20.0)
    plate[0, :] = 100.0

    for sweep in range(1, 1001):
        centre = plate[1:-1, 1:-1]
        around = plate[2:, 1:-1] + plate[:-2, 1:-1] + plate[1:-1, 2:] + plate[1:-1, :-2]
        change = 0.2 * (around - 4.0 * centre)
        centre += change
        if change.abs().max() < 1e-4:
            break
        if sweep % 250 == 0:
            print(f"sweep {sweep}: mean temperature {plate.mean().item():.2f}")


if __name__ == "__main__":
    main()
