"""The settings that a user may choose for a student. The command's help reads them, so no torch here."""

from pmdg.config import Role, settings_with

RECIPE = "student"
OPTIONS = (
    *("target", "pseudo_domains", "backbone", "pretrained", "image_size", "freeze_bn"),
    *("abstention", "seed", "precision"),
    *(name for name in settings_with(Role.LOOP, Role.MACHINE) if name != "freeze_backbone"),
)
