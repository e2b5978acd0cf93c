async def test_a_ticket_is_answered_and_followed_up(runtime, model):
    model.script("billing", "2", "Sorry!", "Sorry!")
    run = await runtime.send("triage", "I was charged twice.", session="ticket-1")
    assert await runtime.result(run) == "Sorry! (Ticket 1, for billing.)"

    await runtime.advance("5h")
    session = await runtime.sessions.get("triage", "ticket-1")
    assert session.messages[-1].text == "Has your ticket for billing been solved?"
