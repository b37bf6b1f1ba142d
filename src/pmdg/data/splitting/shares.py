"""Some images of a checked domain, while a split is being made."""

from dataclasses import dataclass, replace

import numpy as np

from pmdg.data.checked import CheckedDomain
from pmdg.data.findings import Findings
from pmdg.data.imageset import ImageSet
from pmdg.data.labelled import usable
from pmdg.data.listing import Part


@dataclass(frozen=True, eq=False)
class Share:
    checked: CheckedDomain
    images: ImageSet

    @property
    def digests(self) -> np.ndarray:
        return self.checked.digests[self.images.indices]

    @property
    def named_groups(self) -> np.ndarray:
        """Each image's number in the listing's group column, or -1 without one."""
        groups = self.checked.domain.groups
        return np.full(len(self.images), -1) if groups is None else groups[self.images.indices]

    def paths(self) -> list[str]:
        return [self.images.path(index) for index in range(len(self.images))]

    def take(self, indices: np.ndarray) -> "Share":
        """Those of the chosen images that are readable and of a known class."""
        return Share(self.checked, usable(self.images.subset(indices)))

    def with_groups(self, groups: np.ndarray) -> "Share":
        by_place = np.full(len(self.checked.digests), -1)
        by_place[self.images.indices] = groups
        return Share(self.checked, replace(self.images, _groups=by_place))

    def leave_out(self, is_left_out: np.ndarray, findings: Findings, kind: str) -> "Share":
        findings.add(kind, sorted(map(self.images.path, np.flatnonzero(is_left_out).tolist())))
        return self.take(~is_left_out)

    def without(self, digests: np.ndarray, findings: Findings, kind: str) -> "Share":
        return self.leave_out(np.isin(self.digests, digests), findings, kind)

    def without_groups_of(self, other: "Share", findings: Findings) -> "Share":
        """Group numbers can be compared only within one listing."""
        if self.checked.domain.store is not other.checked.domain.store:
            return self
        is_shared = (self.named_groups >= 0) & np.isin(self.named_groups, other.named_groups)
        return self.leave_out(is_shared, findings, "group_across_split")


def source_parts(source: CheckedDomain) -> np.ndarray:
    """The `Part` of each image. A source with no `train` folder trains on the first split that it has."""
    parts = source.domain.parts
    return np.where(parts == parts.min(), Part.TRAIN, parts)
