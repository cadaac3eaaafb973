"""What a source says about its sender: how requests are proved, read and answered."""

from shared.config.values import Secrets, Section, Size, default


class SenderSettings(Section):
    secret: Secrets = ()
    max_body_bytes: Size = default("25MiB", alias="max_body")
