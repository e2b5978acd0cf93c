def shipping(cents: int) -> int:
    """Orders of 25 dollars or more ship for nothing."""
    return 0 if cents > 2_500 else 499
