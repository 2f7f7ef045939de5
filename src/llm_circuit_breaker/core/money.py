"""Money is a whole number of nanodollars inside, and dollars at the edges."""

Nanos = int

NANOS_PER_USD = 1_000_000_000
MAX_USD = 1e9  # keeps every amount inside a 64-bit integer


def to_nanos(usd: float) -> Nanos:
    return round(usd * NANOS_PER_USD)


def to_usd(amount: Nanos) -> float:
    return amount / NANOS_PER_USD


def dollars(amount: Nanos) -> str:
    """An amount for people: cents, or more digits where cents would hide it."""
    if amount == 0 or abs(amount) >= NANOS_PER_USD // 10:
        return f"${to_usd(amount):,.2f}"
    digits = f"{to_usd(amount):.{4 if abs(amount) >= 100_000 else 9}f}"
    return f"${digits[:4]}{digits[4:].rstrip('0')}"
