"""The networks of `operators/workloads/models` in PyTorch."""

import torch
from torch import Tensor, nn

NAMES = ("resnet18", "resnet50", "mobilenet_v2", "unet")


def double(channels: int, filters: int) -> nn.Module:
    def layer(channels: int) -> list[nn.Module]:
        conv = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]

    return nn.Sequential(*layer(channels), *layer(filters))


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first = double(3, 32)
        self.down = nn.ModuleList(double(to // 2, to) for to in (64, 128, 256))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * to, to, 2, 2) for to in (128, 64, 32))
        self.up = nn.ModuleList(double(2 * to, to) for to in (128, 64, 32))
        self.head = nn.Conv2d(32, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        x, skipped = self.first(images), []
        for block in self.down:
            skipped.append(x)
            x = block(nn.functional.max_pool2d(x, 2))
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), enlarge(x)], 1))
        return self.head(x).flatten(1)


def network(name: str) -> nn.Module:
    if name == "unet":
        return UNet()
    # Importing torchvision takes seconds, which most runs can save.
    from torchvision.models import get_model

    return get_model(name, **({"dropout": 0.0} if name == "mobilenet_v2" else {}))
