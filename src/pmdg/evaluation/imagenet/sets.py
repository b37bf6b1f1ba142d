"""ImageNet's validation set and its seven variants: their folder names, classes and sizes."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

# AlexNet's error on each corruption, by which mCE divides (Hendrycks and Dietterich, ICLR 2019).
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
_C_BAR_CORRUPTIONS = (
    "blue_noise_sample",
    "brownish_noise",
    "caustic_refraction",
    "checkerboard_cutout",
    "cocentric_sine_waves",  # So spelt by its authors.
    "inverse_sparkles",
    "perlin_noise",
    "plasma_noise",
    "single_frequency_greyscale",
    "sparkles",
)
SEVERITIES = 5


@dataclass(frozen=True)
class Variant:
    name: str
    usual_folder: str
    folder_pattern: str
    """Matches a folder's name in lower case, with all but letters and digits removed."""
    images: int = 50_000
    """In each cell of the published set. A cell is a whole set, or one corruption at one severity."""
    synsets: str = "imagenet"
    """Names timm's list of the classes that compete."""
    corruptions: tuple[str, ...] = ()
    already_cropped: bool = False

    @property
    def classes(self) -> tuple[str, ...]:
        return wordnet_ids(self.synsets)


IN = Variant("IN", "imagenet/val", r"(imagenet(1k|2012)?|ilsvrc(20)?(12)?)(img)?(val|validation)?")
IN_C = Variant("IN-C", "imagenet-c", "imagenetc", corruptions=tuple(ALEXNET_ERRORS), already_cropped=True)
IN_SKETCH = Variant("IN-Sketch", "imagenet-sketch", "imagenetsketch", 50_889)
VARIANTS = (
    IN,
    IN_C,
    Variant("IN-R", "imagenet-r", "imagenet(r|renditions?)", 30_000, "imagenet_r"),
    Variant("IN-A", "imagenet-a", "imageneta", 7_500, "imagenet_a"),
    Variant(
        "IN-C-bar", "imagenet-c-bar", "imagenetcbar", corruptions=_C_BAR_CORRUPTIONS, already_cropped=True
    ),
    IN_SKETCH,
    Variant(
        "IN-V2",
        "imagenetv2-matched-frequency-format-val",
        "imagenetv2(matchedfrequency)?(formatval)?",
        10_000,
    ),
    Variant(
        "Stylized-IN",
        "stylized-imagenet/val",
        "(styli[sz]edimagenet|imagenetstyli[sz]ed)(val)?",
        already_cropped=True,
    ),
)


@cache
def wordnet_ids(synsets: str = "imagenet") -> tuple[str, ...]:
    """In the order of their class indices. timm's `ImageNetInfo` does not offer the A and R subsets."""
    listing = files("timm.data") / "_info" / f"{synsets}_synsets.txt"
    return tuple(sorted(listing.read_text(encoding="utf-8").split()))
