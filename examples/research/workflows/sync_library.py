from outlast import ambient, step, workflow


@step(retries=3)
async def sync_folder() -> list[str]:
    report = (await ambient.rag.sync("library", collection="library")).unwrap()
    return [skipped.reason for skipped in report.skipped]


@workflow(cron="* * * * *")
async def sync_library() -> list[str]:
    """Keep the collection equal to the folder `library`, and list what could not be read."""
    return await sync_folder()
