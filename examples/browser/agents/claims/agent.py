"""Files an expense claim on a site with a login. It needs Chromium, and the extra `browser`.

Start the site with `python portal.py`, give `outlast secrets set portal_password` its password, and
try `outlast chat claims "Claim 42 dollars for travel" --file RECEIPT`.
"""

import os

from outlast import Agent
from outlast.agents import Gate, Instruct, browser_tools

PORTAL = os.environ.get("PORTAL_URL", "http://127.0.0.1:8002")

agent = Agent(
    name="claims",
    description="Files your expense claims.",
    tools=browser_tools([PORTAL], secrets={"portal_password": PORTAL}),
    interrupt_on={"browser_act": Gate(when=lambda args: args["action"] in ("click", "press"))},
    middleware=[Instruct(lambda caller: f"The portal is at {PORTAL}.")],
)
