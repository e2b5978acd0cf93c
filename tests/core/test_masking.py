from outlast.core import secrets
from outlast.core.secrets import RECENT, Secret, mask_while_in_use, masked


def test_unused_tokens_are_forgotten_but_no_secret_and_no_token_in_use(monkeypatch):
    monkeypatch.setattr(secrets, "_revealed", secrets._Revealed())
    Secret("key", "revealed-once").reveal()
    tokens = [f"token-{n:06}" for n in range(3 * RECENT)]
    for token in tokens:
        mask_while_in_use("crm", token)
        mask_while_in_use("crm", "always-in-use")
    assert {*masked(["revealed-once", "always-in-use", *tokens[1 - RECENT :]])} == {"***"}
    assert masked(tokens[0]) == tokens[0]
    assert len(secrets._revealed.all) <= 2 * RECENT + 1
