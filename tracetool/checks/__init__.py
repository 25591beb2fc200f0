"""The checks of `tracetool check`. base.py says what one is, and inspection.py runs them all."""
