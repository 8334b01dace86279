"""The training steps that are compared."""

from dataclasses import dataclass

READY = ("mlp", "lenet", "resnet18", "mobilenetv2", "gpt", "gpt-dropout")
# Its position embeddings fix the size of the images.
FIXED_LENGTHS = {"vit": 224}
ALL_PEERS = ("torch", "compile", "jax", "paddle")


@dataclass(frozen=True)
class Case:
    """Oarlock builds a ready network itself, and gets any other as PyTorch's ONNX export."""

    network: str
    batch: int
    # The side of an image, or the length of a sequence.
    length: int
    threads: int = 2
    peers: tuple[str, ...] = ("torch",)

    @property
    def is_ready(self) -> bool:
        return self.network in READY

    @property
    def has_free_length(self) -> bool:
        return self.network not in FIXED_LENGTHS

    @property
    def name(self) -> str:
        return f"{self.network} ({self.batch}, {self.length}, {self.threads})"


def variations(network: str, batch: int, length: int, odd_length: int) -> list[Case]:
    """The usual size, one sample, odd sizes, and one thread."""
    return [
        Case(network, batch, length),
        Case(network, 1, length),
        Case(network, 3, odd_length),
        Case(network, 2, length, threads=1),
    ]


GROUPS = {
    "workloads": [
        Case("mlp", 64, 28, peers=ALL_PEERS),
        Case("lenet", 64, 28, peers=ALL_PEERS),
        Case("resnet18", 32, 32, peers=ALL_PEERS),
        Case("mobilenetv2", 32, 32, peers=ALL_PEERS),
        Case("gpt", 4, 256, peers=ALL_PEERS),
        Case("gpt-dropout", 4, 256, peers=("torch", "compile", "paddle")),
    ],
    "imported": [
        *variations("resnet50", 4, 224, 131),
        *variations("vit", 4, 224, 224),
        *variations("unet", 4, 128, 88),
        *variations("minilm", 8, 128, 53),
        *variations("lstm", 32, 64, 37),
    ],
    "growth": [
        Case("mlp", 64, 28),
        Case("mlp", 640, 28),
        Case("resnet18", 8, 32),
        Case("resnet18", 80, 32),
        Case("gpt", 1, 256),
        Case("gpt", 10, 256),
        Case("gpt-2-blocks", 2, 256),
        Case("gpt-20-blocks", 2, 256),
    ],
}
