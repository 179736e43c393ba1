"""Generate the whole alarm as a C99 library, by translating the portable core."""
