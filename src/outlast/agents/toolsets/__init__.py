"""The optional tools that come with Outlast. An agent must list them in `tools=`."""
