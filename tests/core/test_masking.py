from outlast.core import secrets
from outlast.core.secrets import MASKED_FOR, RECENT, Secret, mask_while_in_use, masked


def test_long_unused_tokens_are_forgotten_but_no_secret_and_no_token_in_use(monkeypatch):
    hour = 0
    monkeypatch.setattr(secrets, "monotonic", lambda: hour * MASKED_FOR)
    monkeypatch.setattr(secrets, "_revealed", secrets._Revealed())
    Secret("key", "revealed-once").reveal()
    for hour in range(3):
        for number in range(RECENT + 10):
            mask_while_in_use("crm", f"token-{hour}-{number}")
        mask_while_in_use("crm", "always-in-use")
        assert masked([f"token-{hour}-0", f"token-{max(hour - 1, 0)}-0"]) == ["***"] * 2
    assert masked(["revealed-once", "always-in-use", "token-0-0"]) == ["***", "***", "token-0-0"]
