"""The options of `pmdg.train`, for editors. `make catalogue` writes this file from `Config`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class TrainOptions(TypedDict, total=False):
    source: str | Sequence[str]
    """The domain to train on. Several give ordinary multi-source training."""
    target: str | PathLike[str] | Sequence[str | PathLike[str]]
    """Domains, or paths of other labelled data, to test on. Default: every other domain."""
    domain_column: str
    """The column of a Parquet or CSV listing that names the domain."""
    image_column: str
    """The column of a listing that holds or names the image."""
    label_column: str
    """The column of a listing that names the class."""
    group_column: str
    """The column of a listing that names a patient, product or the like. A group never straddles a split."""
    split: Literal["domainbed", "stratified"]
    """How the held-out share is drawn: as DomainBed does, or by class with near-duplicates kept together."""
    validation: str | PathLike[str]
    """Labelled images of the source domain to validate on, in place of a held-out share."""
    holdout_fraction: float
    """The share of each domain that is held out."""
    max_train_images: int
    """Train on at most this many images, shared equally among the sources."""
    algorithm: str
    """See `pmdg list algorithms`."""
    hp: Mapping[str, Any]
    """The algorithm's hyperparameters, as in --hp.lr 1e-4."""
    hparams_seed: int
    """Above 0, hyperparameters that are not given are drawn at random, as DomainBed draws them."""
    swad: bool
    """Keep SWAD's average of the weights instead of the best checkpoint."""
    pseudo_domains: str
    """Transforms joined by +, or auto. Without a recipe's: Org+IM+IM, and Org for several sources."""
    transforms: Mapping[str, Any]
    """Settings of the transforms, as in --transforms.IM.severity 3."""
    exclude_target_style: bool
    """The paper's † rule: leave out the transform that imitates the target. Results are marked †."""
    sampling: Literal["paired", "independent"]
    """Whether the pseudo-domains share one mini-batch, or each draws its own."""
    preprocessing: Literal["domainbed", "imagenet", "none"]
    """The default augmentation, and how images are framed for evaluation."""
    flip: Literal["auto", True, False]
    """Whether the augmentation may mirror images. auto allows it unless that changes the class."""
    hue_jitter: Literal["auto", True, False]
    """Whether the augmentation may change hues and turn images grey. auto is as for flip."""
    class_balanced: bool
    """Draw every class equally often."""
    backbone: str | PathLike[str]
    """A timm model, local-dir:PATH, hf-hub:ID, module:factory or an earlier run."""
    pretrained: bool
    """Start from the backbone's published weights."""
    image_size: int
    """The side of the network's input, in pixels."""
    freeze_bn: bool
    """Keep BatchNorm's pretrained statistics."""
    linear_probe: bool
    """Fit the head to the frozen backbone's features, in closed form, before any step."""
    class_names: bool
    """With an image-text backbone, use the classes' names as a prior for that head."""
    descriptions: Mapping[str, Any]
    """Words for a class in place of its name, as in --descriptions.ok "an undamaged weld"."""
    rich_features: bool
    """Scale the features to one length, and add a plain ViT's layout of the image from its middle block."""
    fine_tune: Literal["auto", True, False]
    """Whether to train by steps once the head is fitted. auto does so where frozen features fail."""
    freeze_backbone: bool
    """Train only what sits on the features, which are computed once and cached."""
    abstention: bool
    """After training, learn when to give no label, for `pmdg predict --abstain`."""
    sync_bn: bool
    """Under torchrun on GPUs, compute BatchNorm's statistics over all processes."""
    steps: int
    """Updates, on images drawn with replacement. Default: the recipe's length, or 5001."""
    epochs: int
    """Passes over the training images without replacement, in place of steps."""
    effort: float
    """A length that grows with the data, in place of steps. Twice the effort trains twice as long."""
    batch_size: int
    """Images per domain and step, over all processes. If the recipe has none, the algorithm's."""
    eval_every: int
    """Steps between evaluations. Default: by the length, and for steps the dataset's (300 for most)."""
    optimizer: Literal["adam", "adamw", "sgd"]
    """SGD has Nesterov momentum 0.9."""
    schedule: Literal["constant", "cosine"]
    """The course of the learning rate after the warm-up."""
    warmup_steps: int
    """Steps over which the learning rate rises linearly."""
    final_lr: float
    """Where the cosine schedule ends."""
    keep: Literal["best", "last", "sound"]
    """The weights to keep: the best on source validation, the last, or the latest that come near the best."""
    track_targets: bool
    """Also score the targets at every evaluation, which only the oracle and leave-one-out reports need."""
    seed: int
    """Decides the splits and every random draw."""
    precision: Literal["auto", "fp32", "bf16"]
    """auto is bfloat16 where the hardware has it, and float32 elsewhere."""
    device: str
    """auto, cpu, cuda, cuda:N or mps."""
    compile: bool
    """Pass the backbone through torch.compile. It takes a minute or two, and is for long runs on a GPU."""
    threads: int
    """Threads that prepare images. The result does not depend on it."""
    tensorboard: bool
    """Also write TensorBoard logs into the run folder."""
    page: bool
    """Write report.html, which holds some of your pictures. A sweep does so only if asked."""
