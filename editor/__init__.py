"""The language server, which `weft lsp` starts.

Start with `document.py`. It cuts a file into `pieces`, one for each function, and has the parser
read them with a `memo` of the last reading, so that an edit costs only what it changes. The result
is an `Analysis`, from which the other files answer requests: `diagnostics`, `hover`, `completion`,
`symbols`, `tokens` and `commands`. `server.py` connects them to the protocol, through `pygls`.
`findings.py` is shared with `weft check`. `vscode/` holds the extension for Visual Studio Code.
"""
