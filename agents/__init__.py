"""Agents: the agent loop, model providers, tools, the playbook store and the tool server."""
