"""The manifest's format and its [[kernel]] entries. `xqajit.selection`, which knows models, adds [[model]] entries."""
