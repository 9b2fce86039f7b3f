"""The recipe of the bundled `codes` model. See docs/codes.md."""
