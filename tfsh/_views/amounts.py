"""Large counts, in a few characters."""


def count_text(count: float) -> str:
    """'950', '12.5 k', '301 M', '1.2 G'."""
    for unit in ("", " k", " M", " G"):
        if abs(count) < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.3g} T"
