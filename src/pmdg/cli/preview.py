"""`pmdg preview`."""

from pathlib import Path

from pmdg.config import AUTO
from pmdg.errors import PmdgError, match_name
from pmdg.outputs import check_output, writing_output
from pmdg.recipes import make_request
from pmdg.recipes.request import Situation
from pmdg.recipes.robust import CANDIDATES

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def preview(
    paths: list[Path],
    /,
    *,
    out: Path = Path("preview.png"),
    pseudo_domains: str | None = None,
    transforms: dict[str, dict[str, str]] | None = None,
    recipe: str | None = None,
    augmentation: str = "both",
    count: int = 2,
    image_size: int | None = None,
    seed: int | None = None,
) -> None:
    """Draw a labelled grid of what the pseudo-domains make of your pictures.

    Parameters
    ----------
    paths
        Images, or folders from which some are chosen at random.
    out
        A .png, .jpg or .webp file.
    pseudo_domains
        Transforms joined by +. Default: the recipe's, or else every one that needs no download.
    transforms
        Settings of the transforms, as in --transforms.IM.severity 3.
    recipe
        Take pseudo-domains, settings, augmentation and size from this recipe or config.toml.
    augmentation
        What precedes the transforms: none, default or both.
    count
        How many pictures to take from each folder.
    image_size
        The side of each picture in pixels. Default: 224.
    seed
        Another seed gives other pictures and other draws.
    """
    paths, out = [path.expanduser() for path in paths], out.expanduser()
    if out.suffix.lower() not in _FORMATS:
        raise PmdgError(f"--out must end in one of {', '.join(_FORMATS)}, unlike {out}.")
    check_output(out, reads=paths)
    given = {
        "pseudo_domains": pseudo_domains,
        "transforms": transforms,
        "image_size": image_size,
        "seed": seed,
    }
    config = make_request(recipe, **given).config(Situation())
    augmentation = match_name(augmentation, ["both", "none", "default"], "augmentation")

    from pmdg.transforms.preview import (
        AugmentationName,
        choose_pictures,
        preview_grid,
        pseudo_domains_at_hand,
    )

    augmentations: list[AugmentationName] = [] if augmentation == "default" else ["none"]
    if augmentation != "none" and config.preprocessing not in augmentations:
        augmentations.append(config.preprocessing)
    pictures = choose_pictures(paths, count, config.seed, config.image_size)
    named = config.pseudo_domains if recipe or pseudo_domains else None
    grid = preview_grid(
        pictures,
        CANDIDATES if named == AUTO else named or pseudo_domains_at_hand(config.transforms),
        augmentations=augmentations,
        settings=config.transforms,
        size=config.image_size,
        seed=config.seed,
    )
    with writing_output(out, reads=paths) as partial:
        grid.save(partial, _FORMATS[out.suffix.lower()], quality=92)
    print(out)
