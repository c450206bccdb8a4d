"""What a tool call did to a file, as far as the call and the agent's own records tell."""
