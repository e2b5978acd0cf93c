from office import holders_of, mail

from outlast import workflow


@workflow(cron="0 9 * * MON", timezone="Europe/London", concurrency="serial")
async def access_review() -> list[str]:
    """Tell security who can reach production."""
    holders = await holders_of("production")
    await mail("security@example.com", f"Production access: {', '.join(holders) or 'nobody'}")
    return holders
