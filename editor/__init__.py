"""The language server, which `weft lsp` starts.

Start with `document.py`. It splits a file into one piece for each function
(`incremental_parse.py`), and parses only the pieces that an edit has changed (`function_cache.py`).
The result is an `Analysis`, from which the other files answer requests: `diagnostics.py`,
`hover.py`, `completion.py`, `symbols.py`, `tokens.py` and `commands.py`. `server.py` connects them
to the protocol, through `pygls`. `findings.py` is shared with `weft check`. `vscode/` holds the
extension for Visual Studio Code.
"""
