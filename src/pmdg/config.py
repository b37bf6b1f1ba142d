"""The settings of one run."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import tomli_w

from pmdg.errors import PmdgError

Precision = Literal["auto", "fp32", "bf16"]

LENGTHS = ("steps", "epochs", "effort")
SETTINGS_OF_MACHINE = ("device", "compile", "threads", "tensorboard")
SETTINGS_OF_SPLITS = (
    *("data", "source", "target", "domain_column", "image_column", "label_column", "group_column"),
    *("validation", "split"),
    *("holdout_fraction", "max_train_images", "image_size"),
)

# Inclusive. The upper ends are far beyond real use, and turn a typing slip into a quick refusal.
_RANGES = {
    "image_size": (16, 2048),
    "steps": (1, 10**9),
    "epochs": (1, 10**6),
    "effort": (0.01, 10**4),
    "batch_size": (1, 65_536),
    "eval_every": (1, 10**9),
    "seed": (0, 2**32 - 1),
    "hparams_seed": (0, 2**32 - 1),
    "holdout_fraction": (0.001, 0.9),
    "max_train_images": (2, 10**12),
    "warmup_steps": (0, 10**9),
    "final_lr": (0, 1),
    "threads": (1, 1024),
}


@dataclass(frozen=True, kw_only=True)
class Config:
    """What a recipe or the options of `pmdg train` can set. A run fills in what is None before it starts."""

    data: str = ""
    """A folder of images, an archive, a Parquet or CSV listing, or a known name such as pacs."""
    source: tuple[str, ...] = ()
    """The domain to train on. Several give ordinary multi-source training."""
    target: tuple[str, ...] = ()
    """Domains, or paths of other labelled data, to test on. Default: every other domain."""
    domain_column: str | None = None
    """The column of a Parquet or CSV listing that names the domain."""
    image_column: str | None = None
    """The column of a listing that holds or names the image."""
    label_column: str | None = None
    """The column of a listing that names the class."""
    group_column: str | None = None
    """The column of a listing that names a patient, product or the like. A group never straddles a split."""
    split: Literal["domainbed", "stratified"] = "domainbed"
    """How the held-out share is drawn: as DomainBed does, or by class with near-duplicates kept together."""
    validation: str | None = None
    """Labelled images of the source domain to validate on, in place of a held-out share."""
    holdout_fraction: float = 0.2
    """The share of each domain that is held out."""
    max_train_images: int | None = None
    """Train on at most this many images, shared equally among the sources."""

    algorithm: str = "SD"
    """See `pmdg list algorithms`."""
    hp: dict[str, Any] = field(default_factory=dict)
    """The algorithm's hyperparameters, as in --hp.lr 1e-4."""
    hparams_seed: int = 0
    """Above 0, hyperparameters that are not given are drawn at random, as DomainBed draws them."""
    swad: bool = False
    """Keep SWAD's average of the weights instead of the best checkpoint."""

    pseudo_domains: str | None = None
    """Transforms joined by +. Default: Org for several sources; for one the recipe's, or Org+IM+IM."""
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Settings of the transforms, as in --transforms.IM.severity 3."""
    exclude_target_style: bool = False
    """The paper's † rule: leave out the transform that imitates the target. Results are marked †."""
    sampling: Literal["paired", "independent"] = "paired"
    """Whether the pseudo-domains share one mini-batch, or each draws its own."""
    preprocessing: Literal["domainbed", "imagenet", "none"] = "domainbed"
    """The default augmentation, and how images are framed for evaluation."""
    class_balanced: bool = False
    """Draw every class equally often."""

    backbone: str = "resnet50.tv_in1k"
    """Any timm model."""
    pretrained: bool = True
    """Start from the backbone's published weights."""
    image_size: int = 224
    """The side of the network's input, in pixels."""
    freeze_bn: bool = False
    """Keep BatchNorm's pretrained statistics."""
    linear_probe: bool = False
    """Fit the head to the frozen backbone before the first step."""
    sync_bn: bool = False
    """Under torchrun on GPUs, compute BatchNorm's statistics over all processes."""

    steps: int | None = None
    """Updates, on images drawn with replacement. Default: the recipe's length, or 5001."""
    epochs: int | None = None
    """Passes over the training images without replacement, in place of steps."""
    effort: float | None = None
    """A length that grows with the data, in place of steps. Twice the effort trains twice as long."""
    batch_size: int | None = None
    """Images per domain and step, over all processes. If the recipe has none, the algorithm's."""
    eval_every: int | None = None
    """Steps between evaluations. Default: by the length, and for steps the dataset's (300 for most)."""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """SGD has Nesterov momentum 0.9."""
    schedule: Literal["constant", "cosine"] = "constant"
    """The course of the learning rate after the warm-up."""
    warmup_steps: int = 0
    """Steps over which the learning rate rises linearly."""
    final_lr: float = 0.0
    """Where the cosine schedule ends."""
    keep: Literal["best", "last", "sound"] = "best"
    """The weights to keep: the best on source validation, the last, or the latest that come near the best."""
    track_targets: bool = False
    """Also score the targets at every evaluation, which only the oracle and leave-one-out reports need."""
    seed: int = 0
    """Decides the splits and every random draw."""

    precision: Precision = "auto"
    """auto is bfloat16 where the hardware has it, and float32 elsewhere."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    compile: bool = False
    """Pass the backbone through torch.compile. It takes a minute or two, and is for long runs on a GPU."""
    threads: int | None = None
    """Threads that prepare images. The result does not depend on it."""
    tensorboard: bool = False
    """Also write TensorBoard logs into the run folder."""

    when: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A recipe's settings that hold only under a condition. A run settles them before it starts."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise PmdgError(f"{name} must be between {least:,} and {most:,}, not {value:,}.")
        lengths = [name for name in LENGTHS if getattr(self, name)]
        if len(lengths) > 1:
            raise PmdgError(f"Give either {lengths[0]} or {lengths[1]}, not both.")
        if self.epochs and self.class_balanced:
            raise PmdgError("class_balanced draws with replacement, so it needs steps instead of epochs.")

    def to_toml(self) -> str:
        return tomli_w.dumps(self._table())

    def identity(self) -> dict[str, Any]:
        """The settings that decide what a run learns, as opposed to where and how fast it runs."""
        return {name: value for name, value in self._table().items() if name not in SETTINGS_OF_MACHINE}

    def _table(self) -> dict[str, Any]:
        return _without_none(asdict(self) | {"when": self.when or None})


def _without_none(value: Any) -> Any:
    """TOML has no null, and reads tuples back as lists."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return list(value) if isinstance(value, tuple) else value
