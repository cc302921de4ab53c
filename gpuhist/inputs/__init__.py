"""From what a user gives to a scan: which bands, in which units, and which pixels."""
