"""Every table, as typed rows. Pages, the API and downloads all show these, so they cannot disagree."""
