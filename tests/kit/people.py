"""Four people: two colleagues, the first one's id in another tenant, and one with no tenant."""

from outlast import Caller

ADA, COLLEAGUE = Caller("u1", "acme", ["buyer"], {"plan": "pro"}), Caller("u2", "acme")
NAMESAKE, LONER = Caller("u1", "globex"), Caller("u1")


def on_behalf(caller):
    named = {"x-outlast-on-behalf-of": caller.user, "x-outlast-tenant": caller.tenant}
    return {name: id for name, id in named.items() if id}


def user(text):
    return {"role": "user", "content": text}


async def chat(api, headers, *messages, session="s", model="a", **more):
    body = {"model": model, "messages": [user(m) if isinstance(m, str) else m for m in messages]}
    headers = headers | ({"x-outlast-session": session} if session else {})
    return await api.post("/openai/v1/chat/completions", json=body | more, headers=headers)
