"""Makes a test's counts of what Ray Data, torch and the store have told."""
