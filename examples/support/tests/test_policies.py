from pathlib import Path

from outlast import ambient
from outlast.testing import call


async def test_the_agent_is_given_the_policy_and_its_source(runtime, model):
    for file in Path(__file__).parents[1].glob("policies/*"):
        text = (await ambient.rag.parse(file)).unwrap()
        (await ambient.rag.ingest(id=file.name, text=text, collection="policies")).unwrap()
    model.script(call("search_policies", query="return opened tea"), "I am afraid not.")
    await runtime.result(await runtime.send("support", "Can I send back tea that I have opened?"))
    passages = model.prompts[-1].messages[-1].content
    assert passages.startswith("[1] Source: refunds.md, Refunds > Changing your mind")
