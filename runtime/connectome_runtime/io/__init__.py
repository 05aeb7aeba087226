"""Files in and out. Foreign conventions stop here."""
