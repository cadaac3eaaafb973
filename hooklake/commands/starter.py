"""The section that `hooklake init` writes for a first source."""

from hooklake.shared.config import Source
from hooklake.shared.config.model import preset_names
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import InputError

_OWN_SENDER = """\
# Takes POST /hooks/events, and shows it as the view webhook_events.
[sources.events]
secret = { env = "EVENTS_WEBHOOK_SECRET" }
auth = { type = "hmac", header = "X-Signature", prefix = "sha256=" }  # SHA-256 of the body, in hex
# id = "$.id"        # a retry with the same id is shown once
# type = "$.type"
# time = "$.created"
"""


def starter_section(preset: str | None) -> str:
    if preset is None:
        return _OWN_SENDER
    if preset not in preset_names():
        raise InputError(f"unknown preset {preset!r}{suggestion(preset, preset_names())}")
    source = Source.model_validate({"name": preset, "preset": preset})
    word, auth = preset.replace("-", "_"), source.auth[0]
    variable, note = "WEBHOOK_SECRET", "the secret that the sender signs with"
    if auth.is_asymmetric:
        variable, note = "PUBLIC_KEY", "the sender's public key"
    elif not auth.is_signature:
        note = "make one up, and give it to the sender too"
    path = f"/hooks/{preset}{source.secret_in_url}"
    lines = [
        f"# Takes POST {path}, and shows it as the view webhook_{word}.",
        f"[sources.{preset}]",
        f'preset = "{preset}"',
        f'secret = {{ env = "{word.upper()}_{variable}" }}  # {note}',
    ]
    if any(handshake.verify_token for handshake in source.handshakes):
        token = f'{{ env = "{word.upper()}_VERIFY_TOKEN" }}'
        lines.append(f"verify_token = {token}  # make one up, and give it to the sender too")
    if auth.is_signature:
        lines.append('# quarantine = "100MiB"  # keeps what a wrong secret refuses, for `admit`')
    if source.signs_url:
        lines.append("# This sender signs the URL that it calls: set public_url under [receiver].")
    return "\n".join(lines) + "\n"
