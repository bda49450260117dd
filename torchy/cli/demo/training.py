"""Train a classifier with Adam."""

import torch
from torch import nn


def main() -> None:
    torch.manual_seed(0)
    features = torch.randn(6400, 512)
    labels = (features @ torch.randn(512, 10)).argmax(dim=1)
    model = nn.Sequential(
        nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 1024), nn.GELU(), nn.Linear(1024, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    for epoch in range(2):
        losses = []
        for x, y in zip(features.split(64), labels.split(64), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: mean loss {sum(losses) / len(losses):.2f}")


if __name__ == "__main__":
    main()
