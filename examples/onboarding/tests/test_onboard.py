import office
import pytest

PEOPLE = {"email": "new@example.com", "manager": "lead@example.com", "director": "head@example.com"}


@pytest.fixture(autouse=True)
def empty_office(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFICE_DB", str(tmp_path / "office.db"))


async def test_an_approval_that_the_manager_ignores_goes_to_the_director(runtime):
    async def open_wait():
        [wait] = (await runtime.waits.list(run_id=run.id, status="pending")).data
        return wait

    run = await runtime.start("onboard", PEOPLE)
    await runtime.advance("4d")
    assert (await open_wait()).payload == {"approver": "lead@example.com"}
    await runtime.advance("2d")
    assert (await open_wait()).payload == {"approver": "head@example.com"}
    await runtime.waits.approve((await open_wait()).id)

    await runtime.advance("15d")
    await runtime.waits.answer((await open_wait()).id, {"answers": {"mood": "good"}})
    assert await runtime.result(run) == ["mail", "chat", "wiki", "production"]
    assert len(office.query("SELECT * FROM outbox WHERE recipient = 'new@example.com'")) == 4

    reviews = (await runtime.runs.list(name="access_review")).data
    assert (len(reviews), reviews[0].output) == (3, ["new@example.com"])
