"""Inference with other architectures: a vision transformer, an encoder-decoder and a U-Net."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import Step, Wrap


def dinov2_small(wrap: Wrap) -> Step:
    """Pretrained DINOv2-small features of one 224 x 224 image."""
    from transformers import AutoModel

    torch.manual_seed(0)
    model = wrap(AutoModel.from_pretrained("facebook/dinov2-small").eval())
    image = F.interpolate(torch.randn(1, 3, 28, 28), size=224, mode="bilinear")

    @torch.inference_mode()
    def step() -> Tensor:
        return model(pixel_values=image).last_hidden_state

    return step


def t5_beams(wrap: Wrap) -> Step:
    """Twelve tokens of translation from T5-small through generate with four beams."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    torch.manual_seed(0)
    name = "google-t5/t5-small"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    model.forward = wrap(model.forward)
    text = "translate English to German: The ferry leaves at seven, unless the wind is too strong."
    inputs = tokenizer(text, return_tensors="pt")

    def step() -> Tensor:
        return model.generate(**inputs, num_beams=4, min_new_tokens=12, max_new_tokens=12)

    return step


def _double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers.append(nn.Conv2d(channels, outputs, 3, padding=1, bias=False))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        levels = list(itertools.pairwise(widths))
        self.stem = _double_conv(3, widths[0])
        self.down = nn.ModuleList(_double_conv(narrow, wide) for narrow, wide in levels)
        levels.reverse()
        self.grow = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, 2, stride=2) for narrow, wide in levels
        )
        self.up = nn.ModuleList(_double_conv(2 * narrow, narrow) for narrow, _ in levels)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(F.max_pool2d(x, 2))
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x).softmax(dim=1)


def unet(wrap: Wrap) -> Step:
    """A random four-level U-Net with calibrated batch norm segmenting one 192 x 192 image."""
    torch.manual_seed(0)
    model = _UNet([16, 32, 64, 128], classes=5)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 192, 192))
    model = wrap(model.eval())
    image = torch.randn(1, 3, 192, 192)

    @torch.no_grad()
    def step() -> Tensor:
        return model(image)

    return step
