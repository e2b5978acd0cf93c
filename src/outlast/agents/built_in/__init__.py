"""The tools that every agent has unless it turns them off."""
