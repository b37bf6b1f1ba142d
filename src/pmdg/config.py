"""The settings of one run. Each field declares its own range and roles, which all other code reads."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

import tomli_w

from pmdg.errors import PmdgError

FORMAT = 2
"""Of a run folder and its files."""
AUTO = "auto"

Precision = Literal["auto", "fp32", "bf16"]
Switch = Literal["auto", True, False]


class Role(Enum):
    MACHINE = auto()
    """Decides where and how fast a run is made, and not what it learns."""
    SPLIT = auto()
    """Decides which images are in which split."""
    LENGTH = auto()
    """One of the ways to give the length of training. Each replaces the others."""
    LOOP = auto()
    """Matters only to training by steps, so whoever gives it wants such training."""
    EARLY = auto()
    """Needed before the data and the backbone are known, so it cannot depend on them."""
    SINGLE = auto()
    """Has one value in each case of a sweep."""
    CELL = auto()
    """Says which cell of a report's table a run belongs to, and is no part of its method."""
    OF_DATASET = auto()
    """Each dataset has its own value, so across datasets it does not make another method."""
    STATED = auto()
    """Reports always state it, because published tables differ in it."""
    STATED_IF_SET = auto()
    """Reports state it unless it has its default."""
    WITHIN_PROTOCOL = auto()
    """Changing it does not leave the paper's protocol."""
    NO_OPTION = auto()
    """Only pmdg itself sets it."""
    SINCE_FORMAT_2 = auto()
    """At its default it is left out of a run's identity, so that older runs keep theirs."""


class Range(NamedTuple):
    """Inclusive. The upper ends are far beyond real use, and turn a typing slip into a quick refusal."""

    least: float
    most: float


@dataclass(frozen=True, kw_only=True)
class Config:
    """What a recipe or the options of `pmdg train` can set. A run's `Plan` resolves what is None."""

    data: Annotated[str, Role.SPLIT, Role.CELL] = ""
    """A folder of images, an archive, a Parquet or CSV listing, or a known name such as pacs."""
    source: Annotated[tuple[str, ...], Role.SPLIT, Role.CELL] = ()
    """The domain to train on. Several give ordinary multi-source training."""
    target: Annotated[tuple[str, ...], Role.SPLIT, Role.CELL, Role.SINGLE] = ()
    """Domains, or paths of other labelled data, to test on. Default: every other domain."""
    domain_column: Annotated[str | None, Role.SPLIT, Role.CELL, Role.SINGLE] = None
    """The column of a Parquet or CSV listing that names the domain."""
    image_column: Annotated[str | None, Role.SPLIT, Role.CELL, Role.SINGLE] = None
    """The column of a listing that holds or names the image."""
    label_column: Annotated[str | None, Role.SPLIT, Role.CELL, Role.SINGLE] = None
    """The column of a listing that names the class."""
    group_column: Annotated[str | None, Role.SPLIT, Role.SINGLE, Role.OF_DATASET] = None
    """The column of a listing that names a patient, product or the like. A group never straddles a split."""
    split: Annotated[
        Literal["domainbed", "stratified"], Role.SPLIT, Role.STATED_IF_SET, Role.SINCE_FORMAT_2
    ] = "domainbed"
    """How the held-out share is drawn: as DomainBed does, or by class with near-duplicates kept together."""
    validation: Annotated[str | None, Role.SPLIT, Role.SINGLE, Role.OF_DATASET] = None
    """Labelled images of the source domain to validate on, in place of a held-out share."""
    holdout_fraction: Annotated[float, Role.SPLIT, Role.STATED_IF_SET, Range(0.001, 0.9)] = 0.2
    """The share of each domain that is held out."""
    max_train_images: Annotated[int | None, Role.SPLIT, Role.STATED, Range(2, 10**12)] = None
    """Train on at most this many images, shared equally among the sources."""

    algorithm: Annotated[str, Role.LOOP, Role.EARLY, Role.WITHIN_PROTOCOL] = "SD"
    """See `pmdg list algorithms`."""
    hp: Annotated[dict[str, Any], Role.LOOP] = field(default_factory=dict)
    """The algorithm's hyperparameters, as in --hp.lr 1e-4."""
    hparams_seed: Annotated[int, Role.LOOP, Role.CELL, Range(0, 2**32 - 1)] = 0
    """Above 0, hyperparameters that are not given are drawn at random, as DomainBed draws them."""
    swad: Annotated[bool, Role.LOOP, Role.EARLY, Role.STATED_IF_SET] = False
    """Keep SWAD's average of the weights instead of the best checkpoint."""

    pseudo_domains: Annotated[str | None, Role.WITHIN_PROTOCOL] = None
    """Transforms joined by +, or auto. Without a recipe's: Org+IM+IM, and Org for several sources."""
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Settings of the transforms, as in --transforms.IM.severity 3."""
    exclude_target_style: bool = False
    """The paper's † rule: leave out the transform that imitates the target. Results are marked †."""
    sampling: Annotated[Literal["paired", "independent"], Role.LOOP] = "paired"
    """Whether the pseudo-domains share one mini-batch, or each draws its own."""
    preprocessing: Literal["domainbed", "imagenet", "none"] = "domainbed"
    """The default augmentation, and how images are framed for evaluation."""
    flip: Annotated[Switch, Role.SINCE_FORMAT_2] = True
    """Whether the augmentation may mirror images. auto allows it unless that changes the class."""
    hue_jitter: Annotated[Switch, Role.SINCE_FORMAT_2] = True
    """Whether the augmentation may change hues and turn images grey. auto is as for flip."""
    class_balanced: bool = False
    """Draw every class equally often."""

    backbone: Annotated[str, Role.EARLY, Role.STATED, Role.WITHIN_PROTOCOL] = "resnet50.tv_in1k"
    """A timm model, local-dir:PATH, hf-hub:ID, module:factory or an earlier run."""
    pretrained: Annotated[bool, Role.EARLY, Role.STATED_IF_SET] = True
    """Start from the backbone's published weights."""
    image_size: Annotated[int, Role.SPLIT, Role.STATED, Range(16, 2048)] = 224
    """The side of the network's input, in pixels."""
    freeze_bn: Annotated[bool, Role.STATED] = False
    """Keep BatchNorm's pretrained statistics."""
    linear_probe: bool = False
    """Fit the head to the frozen backbone's features, in closed form, before any step."""
    class_names: Annotated[bool, Role.SINCE_FORMAT_2] = False
    """With an image-text backbone, use the classes' names as a prior for that head."""
    descriptions: Annotated[dict[str, str], Role.SINGLE, Role.OF_DATASET, Role.SINCE_FORMAT_2] = field(
        default_factory=dict
    )
    """Words for a class in place of its name, as in --descriptions.ok "an undamaged weld"."""
    rich_features: Annotated[bool, Role.SINCE_FORMAT_2] = False
    """Scale the features to one length, and add a plain ViT's layout of the image from its middle block."""
    fine_tune: Annotated[Switch, Role.STATED_IF_SET, Role.SINCE_FORMAT_2] = True
    """Whether to train by steps once the head is fitted. auto does so where frozen features fail."""
    freeze_backbone: Annotated[bool, Role.LOOP, Role.EARLY, Role.STATED_IF_SET, Role.SINCE_FORMAT_2] = False
    """Train only what sits on the features, which are computed once and cached."""
    abstention: Annotated[bool, Role.WITHIN_PROTOCOL, Role.SINCE_FORMAT_2] = False
    """After training, learn when to give no label, for `pmdg predict --abstain`."""
    sync_bn: bool = False
    """Under torchrun on GPUs, compute BatchNorm's statistics over all processes."""

    steps: Annotated[int | None, Role.LOOP, Role.LENGTH, Role.STATED, Range(1, 10**9)] = None
    """Updates, on images drawn with replacement. Default: the recipe's length, or 5001."""
    epochs: Annotated[int | None, Role.LOOP, Role.LENGTH, Role.STATED, Range(1, 10**6)] = None
    """Passes over the training images without replacement, in place of steps."""
    effort: Annotated[float | None, Role.LOOP, Role.LENGTH, Role.STATED, Range(0.01, 10**4)] = None
    """A length that grows with the data, in place of steps. Twice the effort trains twice as long."""
    batch_size: Annotated[int | None, Role.LOOP, Range(1, 65_536)] = None
    """Images per domain and step, over all processes. If the recipe has none, the algorithm's."""
    eval_every: Annotated[int | None, Role.LOOP, Role.OF_DATASET, Range(1, 10**9)] = None
    """Steps between evaluations. Default: by the length, and for steps the dataset's (300 for most)."""
    optimizer: Annotated[Literal["adam", "adamw", "sgd"], Role.LOOP] = "adam"
    """SGD has Nesterov momentum 0.9."""
    schedule: Annotated[Literal["constant", "cosine"], Role.LOOP] = "constant"
    """The course of the learning rate after the warm-up."""
    warmup_steps: Annotated[int, Role.LOOP, Range(0, 10**9)] = 0
    """Steps over which the learning rate rises linearly."""
    final_lr: Annotated[float, Role.LOOP, Range(0, 1)] = 0.0
    """Where the cosine schedule ends."""
    keep: Annotated[Literal["best", "last", "sound"], Role.LOOP, Role.STATED_IF_SET] = "best"
    """The weights to keep: the best on source validation, the last, or the latest that come near the best."""
    track_targets: Annotated[bool, Role.CELL] = False
    """Also score the targets at every evaluation, which only the oracle and leave-one-out reports need."""
    seed: Annotated[int, Role.EARLY, Role.CELL, Range(0, 2**32 - 1)] = 0
    """Decides the splits and every random draw."""

    precision: Annotated[Precision, Role.EARLY, Role.WITHIN_PROTOCOL] = "auto"
    """auto is bfloat16 where the hardware has it, and float32 elsewhere."""
    device: Annotated[str, Role.MACHINE] = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    compile: Annotated[bool, Role.MACHINE] = False
    """Pass the backbone through torch.compile. It takes a minute or two, and is for long runs on a GPU."""
    threads: Annotated[int | None, Role.MACHINE, Range(1, 1024)] = None
    """Threads that prepare images. The result does not depend on it."""
    tensorboard: Annotated[bool, Role.MACHINE] = False
    """Also write TensorBoard logs into the run folder."""
    page: Annotated[bool, Role.MACHINE] = True
    """Write report.html, which holds some of your pictures. A sweep does so only if asked."""

    derived: Annotated[str | None, Role.EARLY, Role.NO_OPTION, Role.STATED_IF_SET] = None
    """How a run that was adapted or distilled came from another."""
    format: Annotated[int, Role.EARLY, Role.NO_OPTION, Range(1, FORMAT)] = FORMAT
    """The format of the run whose config.toml these settings come from."""

    def __post_init__(self) -> None:
        for name, marks in _marks().items():
            value = getattr(self, name)
            for least, most in (mark for mark in marks if isinstance(mark, Range)):
                if value is not None and not least <= value <= most:
                    raise PmdgError(f"{name} must be between {least:,} and {most:,}, not {value:,}.")
        lengths = [name for name in settings_with(Role.LENGTH) if getattr(self, name)]
        if len(lengths) > 1:
            raise PmdgError(f"Give either {lengths[0]} or {lengths[1]}, not both.")
        if self.epochs and self.class_balanced:
            raise PmdgError("class_balanced draws with replacement, so it needs steps instead of epochs.")

    def to_toml(self) -> str:
        """Without the number of a GPU, which means nothing to a run that takes this as its recipe."""
        return tomli_w.dumps(_without_none(asdict(self) | {"device": self.device.partition(":")[0]}))

    def identity(self) -> dict[str, Any]:
        """The settings that decide what a run learns, as opposed to where and how fast it runs."""
        values, defaults = _without_none(asdict(self)), asdict(Config())
        unset = [name for name in settings_with(Role.SINCE_FORMAT_2) if values[name] == defaults[name]]
        left_out = {"format", *settings_with(Role.MACHINE), *unset}
        return {name: value for name, value in values.items() if name not in left_out}


def option_names() -> list[str]:
    return [name for name, marks in _marks().items() if Role.NO_OPTION not in marks]


def settings_with(*roles: Role) -> list[str]:
    """The settings that have any of `roles`, in the order of their declaration."""
    return [name for name, marks in _marks().items() if any(role in marks for role in roles)]


@cache
def _marks() -> Mapping[str, tuple[Any, ...]]:
    hints = get_type_hints(Config, include_extras=True)
    return {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}


def _without_none(value: Any) -> Any:
    """TOML has no null, and reads tuples back as lists."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return list(value) if isinstance(value, tuple) else value
