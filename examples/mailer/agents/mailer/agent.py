"""Sends mail through a connection. Install it with the client's secret on stdin:

outlast connections add mail --openapi mail.yaml --base-url URL --client-id ID
"""

from outlast import Agent
from outlast.agents import connector_tool

agent = Agent(
    name="mailer",
    description="Writes mail, and sends it once a person has approved.",
    tools=[
        connector_tool(connector="mail", operation="listMessages"),
        connector_tool(connector="mail", operation="sendMail"),
    ],
    interrupt_on={"send_mail": True},
)
