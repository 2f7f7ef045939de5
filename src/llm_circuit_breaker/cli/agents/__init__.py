"""Points a command at the proxy, with a module for each agent that variables alone don't steer.

No file of the user's is edited, and a key goes only where it would have gone without us.
"""
