"""Reprice a book of a million call options as the interest rate moves."""

import math

import torch


def normal_cdf(x: torch.Tensor) -> torch.Tensor:
    return 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))


def main() -> None:
    torch.manual_seed(0)
    spot, strike = 60.0 + 80.0 * torch.rand(2, 1_000_000)
    years, volatility = 0.1 + 0.5 * torch.rand(2, 1_000_000)

    for step in range(300):
        rate = 0.0002 * step
        spread = volatility * years.sqrt()
        d1 = ((spot / strike).log() + (rate + 0.5 * volatility**2) * years) / spread
        discounted = strike * torch.exp(-rate * years)
        price = (spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)).mean().item()
        if step % 100 == 0:
            print(f"rate {rate:.2f}: mean price {price:.2f}")


if __name__ == "__main__":
    main()
