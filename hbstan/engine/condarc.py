"""Read where conda-forge is, and how to reach it, from the settings that conda itself uses."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hbstan.errors import EngineError

_CHANNEL = "conda-forge"
_FOLDERS = ["/etc/conda", "C:/ProgramData/conda", "$CONDA_ROOT", "~/.config/conda", "~/.conda", "~", "$CONDA_PREFIX"]
_PATIENCE_SECONDS = 60.0  # conda's default too


@dataclass(frozen=True)
class CondaSettings:
    channel: str
    variables: dict[str, str]  # of the environment, for proxies and certificates
    patience: float  # seconds without any data, after which a download has stalled

    @property
    def shown_channel(self) -> str:
        return without_secrets(self.channel)


def conda_settings() -> CondaSettings:
    settings: dict[str, Any] = {}
    for path in _files():
        try:
            settings |= yaml.safe_load(path.read_bytes()) or {}
            _interpreted(settings)  # now, so that a wrong value is blamed on its own file
        except (OSError, yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
            reason = str(error).splitlines()[0]  # the rest quotes the file, which may hold a password
            raise EngineError(f"Cannot use conda's settings in {path} ({reason}). Mend that file.") from error
    return _interpreted(settings)


def without_secrets(text: str) -> str:
    """A URL may hold a password or a token."""
    return re.sub(r"(?<=/t/)[^/\s]+", "***", re.sub(r"(?<=://)[^/\s]+@", "", text))


def _files() -> list[Path]:
    """Later ones win."""
    names = [f"{folder}/{name}" for folder in _FOLDERS for name in (".condarc", "condarc")] + ["$CONDARC"]
    return [Path(path) for name in names if os.path.isfile(path := os.path.expanduser(os.path.expandvars(name)))]


def _interpreted(settings: dict[str, Any]) -> CondaSettings:
    proxies = settings.get("proxy_servers") or {}
    variables = {f"{scheme.upper()}_PROXY": str(proxies[scheme]) for scheme in ("http", "https") if proxies.get(scheme)}
    certificates = os.path.expanduser(str(os.environ.get("CONDA_SSL_VERIFY") or settings.get("ssl_verify")))
    if os.path.isfile(certificates):
        variables["SSL_CERT_FILE"] = certificates
    patience = float(settings.get("remote_read_timeout_secs", _PATIENCE_SECONDS))
    return CondaSettings(os.path.expandvars(_channel(settings)), variables, patience)


def _channel(settings: dict[str, Any]) -> str:
    listed = [url for url in settings.get("channels") or [] if re.search(rf"://.*/{_CHANNEL}[^/]*/?$", url)]
    server = (settings.get("custom_channels") or {}).get(_CHANNEL)
    server = server or os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    choices = [os.environ.get("HBSTAN_CHANNEL"), *listed, server and f"{server.rstrip('/')}/{_CHANNEL}"]
    return next(filter(None, choices), _CHANNEL)
