"""Starting a command on pods and clusters."""
