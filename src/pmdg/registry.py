"""Names of algorithms and transforms. Nothing is imported until a name is loaded."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from pmdg.errors import PmdgError, match_name


@dataclass(frozen=True)
class Registry:
    """Built-in names, the entry points of the group `pmdg.<kind>s`, and any `module:Class`."""

    kind: str
    built_in: Mapping[str, str]
    aliases: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def plugins(self) -> dict[str, str]:
        found = {entry.name: entry.value for entry in entry_points(group=f"pmdg.{self.kind}s")}
        taken = {name.casefold() for name in (*self.built_in, *self.aliases)}
        for name, target in found.items():
            if name.casefold() in taken:
                raise PmdgError(f"The plugin {target} takes the name of the built-in {self.kind} '{name}'.")
        return found

    def names(self) -> list[str]:
        return [*self.built_in, *self.plugins]

    def canonical(self, name: str) -> str:
        """The spelling that runs record, whatever the case or alias of `name`."""
        if ":" in name:
            return name
        match = match_name(name, [*self.names(), *self.aliases], self.kind)
        return self.aliases.get(match, match)

    def load(self, name: str) -> Any:
        name = self.canonical(name)
        if name in self.built_in:
            return resolve_name(f"pmdg.{self.kind}s.{self.built_in[name]}")
        # A console script, unlike `python`, does not look for modules in the current folder.
        if ":" in name and os.curdir not in sys.path:
            sys.path.append(os.curdir)
        try:
            return resolve_name(self.plugins.get(name, name))
        except (ImportError, AttributeError, ValueError) as error:
            raise PmdgError(f"Cannot load the {self.kind} '{name}': {error}") from error


ALGORITHMS = Registry(
    "algorithm",
    {
        "ERM": "erm:ERM",
        "ADRMX": "adrmx:ADRMX",
        "ANDMask": "gradient_masks:ANDMask",
        "ARM": "arm:ARM",
        "CAD": "cad:CAD",
        "CausIRL_CORAL": "causirl:CausIRLCORAL",
        "CausIRL_MMD": "causirl:CausIRLMMD",
        "CDANN": "dann:CDANN",
        "CondCAD": "cad:CondCAD",
        "CORAL": "alignment:CORAL",
        "DANN": "dann:DANN",
        "EQRM": "eqrm:EQRM",
        "ERMPlusPlus": "erm_plus_plus:ERMPlusPlus",
        "Fish": "fish:Fish",
        "Fishr": "fishr:Fishr",
        "GroupDRO": "group_dro:GroupDRO",
        "IB_ERM": "information_bottleneck:IBERM",
        "IB_IRM": "information_bottleneck:IBIRM",
        "IGA": "iga:IGA",
        "IRM": "irm:IRM",
        "MIRO": "miro:MIRO",
        "Mixup": "mixup:Mixup",
        "MLDG": "mldg:MLDG",
        "MMD": "alignment:MMD",
        "MTL": "mtl:MTL",
        "RDM": "rdm:RDM",
        "RIDG": "ridg:RIDG",
        "RSC": "rsc:RSC",
        "SagNet": "sagnet:SagNet",
        "SANDMask": "gradient_masks:SANDMask",
        "SD": "sd:SD",
        "SelfReg": "selfreg:SelfReg",
        "Transfer": "transfer:Transfer",
        "TRM": "trm:TRM",
        "URM": "urm:URM",
        "VREx": "vrex:VREx",
    },
    aliases={"ERM++": "ERMPlusPlus"},
)

TRANSFORMS = Registry(
    "transform",
    {
        "Org": "base:Original",
        "IM": "methods.ipmix:IPMix",
        "AM": "methods.augmix:AugMix",
        "RA": "methods.randaugment:RandAugment",
        "TA": "methods.randaugment:TrivialAugment",
        "RC": "methods.randconv:RandConv",
        "MU": "methods.label_mixing:MixUp",
        "CM": "methods.label_mixing:CutMix",
        "ST": "networks.adain:StyleTransfer",
        "CG": "networks.cartoongan:CartoonGAN",
        "ED": "networks.edges:DexiNed",
        "TEED": "networks.edges:TEED",
        "Sketch": "methods.sketch:Sketch",
        "Toon": "methods.toon:Toon",
        "Fourier": "methods.fourier:AmplitudeMix",
        "PixMix": "methods.pixmix:PixMix",
        "ProRC": "methods.randconv:ProRandConv",
    },
    aliases={
        "Original": "Org",
        "IPMix": "IM",
        "AugMix": "AM",
        "RandAugment": "RA",
        "TrivialAugment": "TA",
        "RandConv": "RC",
        "MixUp": "MU",
        "CutMix": "CM",
        "StyleTransfer": "ST",
        "AdaIN": "ST",
        "CartoonGAN": "CG",
        "EdgeDetection": "ED",
        "DexiNed": "ED",
        "AmplitudeMix": "Fourier",
        "ProRandConv": "ProRC",
    },
)


def transform_names(pseudo_domains: str) -> list[str]:
    """The canonical names in a list such as "org + ipmix + IM"."""
    names = [name.strip() for name in pseudo_domains.replace(",", "+").split("+")]
    if not all(names):
        raise PmdgError(f"'{pseudo_domains}' has an empty name. Join transforms with +, as in Org+IM+IM.")
    return [TRANSFORMS.canonical(name) for name in names]
