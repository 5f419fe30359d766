"""Large counts, and the figures of an overlay, in a few characters."""

from tfsh._views.terminal.layout import micros_text


def count_text(count: float) -> str:
    """'950', '12.5 k', '301 M', '1.2 G'."""
    for unit in ("", " k", " M", " G"):
        if abs(count) < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.3g} T"


def overlay_text(kind: str, value: float) -> str:
    """A value of an overlay of this kind."""
    if kind == "check":
        return ("", "warning", "problem")[int(value)]
    if kind == "time":
        return micros_text(value * 1e6)
    return count_text(value) if kind in ("parameters", "macs") else f"{value:.3g}"
