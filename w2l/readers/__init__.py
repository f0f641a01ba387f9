"""From a user's model to a float graph that has been checked against it.

A reader only translates. Whatever it does not know, it refuses by name.
"""
