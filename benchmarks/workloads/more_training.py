"""Other training loops: an autoencoder, a policy gradient, a graph network and a deep MLP."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import Step, Wrap


def autoencoder(wrap: Wrap) -> Step:
    """A variational autoencoder on 784 pixels, trained with RMSprop."""
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(784, 400), nn.SiLU(), nn.Linear(400, 64))
    decoder = nn.Sequential(nn.Linear(32, 400), nn.SiLU(), nn.Linear(400, 784))
    optimizer = torch.optim.RMSprop([*encoder.parameters(), *decoder.parameters()], lr=1e-4)
    images = torch.sigmoid(torch.randn(4096, 16) @ torch.randn(16, 784))
    batches = itertools.cycle(images.split(128))

    @wrap
    def losses(x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = encoder(x).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance)
        error = F.binary_cross_entropy_with_logits(decoder(code), x, reduction="sum")
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        return error / len(x), divergence / len(x)

    update = wrap(optimizer.step)

    def step() -> tuple[float, float]:
        optimizer.zero_grad()
        error, divergence = losses(next(batches))
        (error + divergence).backward()
        update()
        return error.item(), divergence.item()

    return step


def _tanh_mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def policy_gradient(wrap: Wrap) -> Step:
    """Roll 512 point masses out for 16 ticks, then make one actor-critic update."""
    torch.manual_seed(0)
    actor, critic = _tanh_mlp(4, 2), _tanh_mlp(4, 1)
    log_std = nn.Parameter(torch.full((2,), -0.5))
    parameters = [*actor.parameters(), *critic.parameters(), log_std]
    optimizer = torch.optim.Adam(parameters, lr=3e-4)

    @torch.no_grad()
    def roll_out() -> tuple[Tensor, Tensor, Tensor]:
        position, velocity = torch.randn(512, 2), torch.zeros(512, 2)
        states, actions, rewards = [], [], []
        for _ in range(16):
            states.append(torch.cat([position, velocity], dim=1))
            actions.append(torch.distributions.Normal(actor(states[-1]), log_std.exp()).sample())
            velocity = 0.9 * velocity + 0.1 * actions[-1].clamp(-1.0, 1.0)
            position = position + 0.1 * velocity
            rewards.append(-position.square().sum(dim=1))
        returns = [rewards[-1]]
        for reward in reversed(rewards[:-1]):
            returns.append(reward + 0.95 * returns[-1])
        return torch.cat(states), torch.cat(actions), torch.cat(returns[::-1])

    @wrap
    def objective(states: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        policy = torch.distributions.Normal(actor(states), log_std.exp())
        values = critic(states).squeeze(1)
        advantage = returns - values.detach()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = (policy.log_prob(actions).sum(dim=1) * advantage).mean()
        return F.smooth_l1_loss(values, returns) - gain - 0.01 * policy.entropy().mean()

    update = wrap(optimizer.step)

    def step() -> tuple[float, float]:
        states, actions, returns = roll_out()
        loss = objective(states, actions, returns)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 0.5)
        update()
        return loss.item(), returns.mean().item()

    return step


class _GatedGraphLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, source: Tensor, target: Tensor, degree: Tensor) -> Tensor:
        gates = self.gate(x)
        messages = torch.sigmoid(gates[source] + gates[target]) * self.message(x)[source]
        received = torch.zeros_like(x).index_add_(0, target, messages) / degree
        return x + F.dropout(F.elu(self.norm(received)), 0.1, self.training)


def graph_network(wrap: Wrap) -> Step:
    """Three gated message-passing layers classifying 4,000 nodes joined by 24,000 edges."""
    torch.manual_seed(0)
    nodes, edges, width, classes = 4000, 24_000, 64, 7
    source, target = torch.randint(nodes, (2, edges))
    degree = torch.bincount(target, minlength=nodes).clamp(min=1).unsqueeze(1)
    labels = torch.randint(classes, (nodes,))
    features = 0.3 * torch.randn(classes, width)[labels] + torch.randn(nodes, width)
    labelled = torch.rand(nodes) < 0.3
    layers = nn.ModuleList(_GatedGraphLayer(width) for _ in range(3))
    head = nn.Linear(width, classes)
    optimizer = torch.optim.AdamW([*layers.parameters(), *head.parameters()], lr=1e-3)

    @wrap
    def classify(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x, source, target, degree)
        return head(x)

    update = wrap(optimizer.step)

    def step() -> tuple[float, Tensor]:
        optimizer.zero_grad()
        logits = classify(features)
        loss = F.cross_entropy(logits[labelled], labels[labelled])
        loss.backward()
        update()
        return loss.item(), logits.detach()

    return step


class _TanhGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x**3)))


def deep_gelu_mlp(wrap: Wrap) -> Step:
    """Sixteen layers with a hand-written tanh GELU, on a batch whose activations dominate."""
    torch.manual_seed(0)
    batch, width = 32_768, 128
    model = nn.Sequential()
    for _ in range(16):
        linear = nn.Linear(width, width)
        nn.init.kaiming_normal_(linear.weight)
        model.extend([linear, _TanhGelu()])
    model.append(nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    x = torch.randn(batch, width)
    y = torch.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]
    forward, update = wrap(model), wrap(optimizer.step)

    def step() -> float:
        optimizer.zero_grad()
        loss = F.mse_loss(forward(x), y)
        loss.backward()
        update()
        return loss.item()

    return step
