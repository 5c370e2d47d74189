"""Every private import of Ray, and every patch. A private name belongs to a `Feature`."""
