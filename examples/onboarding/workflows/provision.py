from office import create_account, mail

from outlast import workflow


@workflow
async def provision(email: str, system: str) -> str:
    """Open an account, and tell its owner."""
    await create_account(email, system)
    await mail(email, f"Your {system} account is ready.")
    return system
