"""Let 2,000 stars fall towards each other."""

import torch


def main() -> None:
    torch.manual_seed(0)
    stars, dt = 2000, 0.01
    position, velocity = torch.randn(stars, 3), torch.zeros(stars, 3)

    for step in range(1, 41):
        offset = position[None, :, :] - position[:, None, :]
        distance_squared = (offset**2).sum(dim=-1, keepdim=True) + 0.01
        velocity += dt * (offset * distance_squared**-1.5).mean(dim=1)
        position += dt * velocity
        if step % 10 == 0:
            print(f"step {step}: mean speed {velocity.norm(dim=1).mean().item():.3f}")


if __name__ == "__main__":
    main()
