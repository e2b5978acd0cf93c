from outlast import Agent

agent = Agent(name="echo")
