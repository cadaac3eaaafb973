"""What a source says about its typed columns."""

from shared.config.values import Section


class TypedSettings(Section):
    typed: bool = True
