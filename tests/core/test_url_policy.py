from ipaddress import ip_address

import pytest

from outlast.core.url_policy import Rules

PUBLIC = "93.184.216.34"


@pytest.mark.parametrize(
    ("allowed", "host", "port", "address", "passes"),
    [
        (["Example.com"], "example.com.", 443, PUBLIC, True),
        (["https://example.com/"], "a.b.example.com", 80, PUBLIC, True),
        (["example.com"], "notexample.com", 443, PUBLIC, False),
        (["example.com"], "example.com.evil.test", 443, PUBLIC, False),
        (["*.example.com"], "example.com", 443, PUBLIC, False),
        (["example.com:443"], "example.com", 22, PUBLIC, False),
        (["bücher.test"], "xn--bcher-kva.test", 443, PUBLIC, True),
        (["216.34"], PUBLIC, 443, PUBLIC, False),
        ([], "example.com", 443, PUBLIC, False),
        (None, "example.com", 443, PUBLIC, True),
        *(
            (None, "example.com", 80, private, False)
            for private in """127.0.0.2 0.0.0.0 10.0.0.1 192.168.1.1 100.64.0.1 169.254.0.9
            224.0.0.1 ::1 :: fd00::1 fe80::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::""".split()  # noqa: SIM905
        ),
        (["wiki.corp"], "wiki.corp", 80, "10.0.0.1", True),
        (["corp"], "wiki.corp", 80, "10.0.0.1", False),
        (["wiki.corp"], "wiki.corp", 80, "127.0.0.1", False),
        (["wiki.corp"], "wiki.corp", 80, "169.254.0.9", False),
        (["localhost"], "localhost", 3000, "::1", True),
        (["[::1]:3000"], "::1", 3000, "::1", True),
        (["127.0.0.1"], "127.0.0.1", 4242, "127.0.0.1", False),
        (["127.0.0.1:4242"], "127.0.0.1", 4242, "127.0.0.1", True),
    ],
)
def test_where_a_browser_may_go(allowed, host, port, address, passes):
    rules = Rules.of(allowed, own_port=4242)
    refusal = rules.name_refusal(host, port) or rules.address_refusal(
        host, port, ip_address(address)
    )
    assert (refusal is None) == passes


@pytest.mark.parametrize("allowed", ["example.com", ["example.com/path"], ["a*.com"], [""]])
def test_a_list_that_could_be_misread_is_refused(allowed):
    with pytest.raises(ValueError, match=r"must be a list|is not like"):
        Rules.of(allowed)
