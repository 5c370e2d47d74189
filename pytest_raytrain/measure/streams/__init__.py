"""This package measures one long iteration, which it cuts into rounds while it runs."""
