"""One HTML file that shows how good a model is, and where it goes wrong."""

from pmdg.page.api import write_page
from pmdg.page.extras import Extras, PseudoDomain, Section

__all__ = ["Extras", "PseudoDomain", "Section", "write_page"]
