from outlast.testing import call


async def test_the_agent_reports_what_its_reader_found(runtime, model):
    assert await runtime.result(await runtime.start("sync_library")) == []
    model.script(
        call("reader", task="How hot should the water be for green tea? Write /green.md."),
        call("search", query="brew green water"),
        call("write_file", path="/green.md", content="70 to 80 °C [library/green-tea.md]"),
        "It is in /green.md.",
        call("read_file", path="/green.md"),
        call("write_file", path="/report.md", content="Use water at 70 to 80 °C."),
        "Use water at 70 to 80 °C [library/green-tea.md].",
    )
    await runtime.result(await runtime.send("research", "How do I brew green tea?", session="s"))
    assert "Boiling water makes it bitter" in model.prompts[2].messages[-1].content
    assert "[library/green-tea.md]" in model.prompts[5].messages[-1].content

    files = await runtime.client.for_agent("research").storage.bucket("fs").list("sessions/s/")
    assert [file.key for file in files.unwrap().data] == [
        "sessions/s/green.md",
        "sessions/s/report.md",
    ]
