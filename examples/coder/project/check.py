"""Prints a line for each of 5,000 totals. One of them is wrong."""

import sys

from prices import shipping

failures = 0
for cents in range(5_000):
    is_right = shipping(cents) == (0 if cents >= 2_500 else 499)
    failures += not is_right
    print(f"shipping({cents}) {'passed' if is_right else 'FAILED'}")
print(f"{failures} of 5000 are wrong")
sys.exit(failures)
