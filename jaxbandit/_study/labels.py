"""Settings as text for tables and plots."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any


def text(setting: Any) -> str:
    """A setting as it might stand in a paper."""
    if is_dataclass(setting):
        setting = {"type": type(setting).__name__, **vars(setting)}
    if isinstance(setting, Mapping) and "type" in setting:
        parts = (f"{key} = {text(x)}" for key, x in setting.items() if key != "type")
        return f"{setting['type']}({', '.join(parts)})"
    if isinstance(setting, list | tuple):
        return ", ".join(map(text, setting))
    return (
        f"{setting:g}" if isinstance(setting, float) else getattr(setting, "__name__", str(setting))
    )


def cell_text(name: str, value: Any) -> str:
    """What a row holds under a key."""
    if name == "shape" and isinstance(value, list | tuple):
        return " x ".join(map(str, value))
    return "" if value is None else text(value)
