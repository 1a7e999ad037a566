"""The commands, each a function that is named as the user types it. The table in `opgraph.cli.app` lists them.

The docstring of a command function is its `--help` text, and the names of its parameters are the default names of its
options. A parameter of type `LoadOptions` stands for the options that all commands share. Code that several of these
modules need lives in `opgraph.cli`, so that calling one command does not import the others' modules.
"""
