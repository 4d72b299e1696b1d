"""The models of `operators/workloads/steps` in PyTorch. The last parameter of each is a bias."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# These are the constants of operators/workloads.
HEAD_WIDTH = 64
EPSILON = 1e-5
PATCH = 16
CLASSES = 1000
GROUPS = 32
THETA = 1e4

# A layer's keys and values.
Cache = tuple[Tensor, Tensor]


def split_heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Tensor | None, is_causal: bool) -> Tensor:
    mixed = functional.scaled_dot_product_attention(q, k, v, seen, is_causal=is_causal)
    return mixed.transpose(1, 2).flatten(2)


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))


class EncoderLayer(nn.Module):  # type: ignore[misc]
    """One product gives the queries, keys and values, as in `nn.MultiheadAttention`."""

    def __init__(self, width: int, norm_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.operands, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = feed_forward(width)

    def forward(self, x: Tensor, seen: Tensor | None = None, is_causal: bool = False) -> Tensor:
        operands = self.operands(self.first_norm(x) if self.norm_first else x)
        q, k, v = map(split_heads, operands.chunk(3, 2))
        x = x + self.output(attend(q, k, v, seen, is_causal))
        if self.norm_first:
            return x + self.feed(self.second_norm(x))
        x = self.first_norm(x)
        return self.second_norm(x + self.feed(x))


class Embeddings(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return self.tokens(tokens) + self.positions(places)


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, depth: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(vocabulary, length, width)
        self.layers = nn.ModuleList(EncoderLayer(width, norm_first=True) for _ in range(depth))
        self.head = head(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embeddings(tokens)
        for layer in self.layers:
            x = layer(x, is_causal=True)
        return self.head(x)


class Bert(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, depth: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(vocabulary, length, width)
        self.segments, self.norm = nn.Embedding(2, width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, norm_first=False) for _ in range(depth))
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), head(width, vocabulary))

    def forward(self, tokens: Tensor, segments: Tensor, seen: Tensor) -> Tensor:
        x = self.norm(self.embeddings(tokens) + self.segments(segments))
        for layer in self.layers:
            x = layer(x, seen[:, None, None])
        return self.head(x)


class Vit(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, pixels: int, depth: int, width: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(1, pixels // PATCH**2, width))
        self.patches = nn.Conv2d(channels, width, PATCH, PATCH)
        self.layers = nn.Sequential(*(EncoderLayer(width, norm_first=True) for _ in range(depth)))
        self.head = head(width, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).mT + self.positions
        return self.head(self.layers(x).mean(1, keepdim=True))


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each pair of neighbours, in f32."""
    pairs = x.unflatten(3, (-1, 2))
    return torch.addcmul(pairs * cos, pairs.flip(4), sin).flatten(3).to(x.dtype)


class LlamaLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = width * 11 // 4
        self.attention_norm = nn.RMSNorm(width, EPSILON)
        self.query, self.key, self.value, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.feed_norm = nn.RMSNorm(width, EPSILON)
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None
    ) -> tuple[Tensor, Cache]:
        normed = self.attention_norm(x)
        q, k, v = (split_heads(linear(normed)) for linear in (self.query, self.key, self.value))
        q, k = rotated(q, cos, sin), rotated(k, cos, sin)
        if cache is not None:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        x = x + self.output(attend(q, k, v, None, is_causal=cache is None))
        normed = self.feed_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), (k, v)


class Llama(nn.Module):  # type: ignore[misc]
    def __init__(self, length: int, depth: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(LlamaLayer(width) for _ in range(depth))
        self.head = nn.Sequential(nn.RMSNorm(width, EPSILON), nn.Linear(width, vocabulary))
        periods = THETA ** (torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = (torch.arange(length)[:, None] / periods)[..., None]
        # They are no buffers, so they stay f32 when the model is cast.
        self.cos, self.sin = angles.cos(), torch.cat([-angles.sin(), angles.sin()], 2)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens)
        for layer in self.layers:
            x, _ = layer(x, self.cos, self.sin, None)
        return self.head(x)

    def decode(self, token: Tensor, caches: list[Cache]) -> tuple[Tensor, list[Cache]]:
        """The logits after a token in the last place, and the caches with that token."""
        x, cos, sin, longer = self.tokens(token), self.cos[-1:], self.sin[-1:], []
        for layer, cache in zip(self.layers, caches, strict=True):
            x, cache = layer(x, cos, sin, cache)
            longer.append(cache)
        return self.head(x), longer


class Diffusion(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int) -> None:
        super().__init__()

        def half() -> list[nn.Module]:
            conv = nn.Conv2d(channels, channels, 3, padding=1)
            return [nn.GroupNorm(GROUPS, channels), nn.SiLU(), conv]

        self.branch = nn.Sequential(*half(), *half())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class ConvNext(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.feed = nn.Sequential(nn.LayerNorm(channels), feed_forward(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.feed(self.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
