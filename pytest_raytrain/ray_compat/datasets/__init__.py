"""Watching Ray Data. Importing these modules imports no Ray, apart from `callback`."""
