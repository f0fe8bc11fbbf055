"""Formats durations, monetary amounts and probabilities for display."""


def format_duration(duration_ms: float) -> str:
    """Return `duration_ms` in the form `1.5s`, `2m05s` or `1h30m`."""
    if duration_ms < 59_950:
        return f"{duration_ms / 1000:.1f}s"
    minutes, seconds = divmod(round(duration_ms / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_money(amount: float, currency: str) -> str:
    """Return `amount` and `currency`, with two decimal places, or four for less than 0.01."""
    precision = 4 if 0 < amount < 0.01 else 2
    return f"{amount:.{precision}f} {currency}"


def format_probability(probability: float) -> str:
    """Never round a possible ending to 0%, or an uncertain one to 100%."""
    if 0 < probability < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= probability < 1 - 1e-12 else f"{probability:.1%}"


def format_percentage(fraction: float) -> str:
    """Return `fraction` in whole percent. Only 0 and 1 become 0% and 100%."""
    if 0 < fraction <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"
