"""Starting, attaching to and checking Ray clusters."""
