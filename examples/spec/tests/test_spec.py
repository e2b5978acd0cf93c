from outlast.testing import call

DRAFTED = '{"outcome": "drafted"}'


async def test_a_draft_is_revised_and_then_committed(runtime, model):
    model.script(call("load_skill", name="specification"), call("save_draft", text="One"), DRAFTED)
    model.script(call("save_draft", text="Two"), DRAFTED)
    run = await runtime.start("spec", {"intent": "A tea timer"})
    for answer in (
        {"answers": {"users": "Guests"}},
        {"confirmed": False, "feedback": "Longer"},
        {"confirmed": True},
    ):
        await runtime.settle(run)
        [wait] = (await runtime.waits.list(run_id=run.id, status="pending")).data
        await runtime.waits.answer(wait.id, answer)
    assert (await runtime.result(run))["outcome"] == "specified"
    assert "outline.md" in model.prompts[1].messages[-1].content
    assert "Longer" in model.prompts[-1].messages[0].content
    assert (await runtime.storage_of("spec").get_artifact("write")).value == "Two"
