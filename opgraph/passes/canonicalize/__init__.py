"""Rules that remove nodes, or replace them by fewer or simpler nodes of the same kind.

Each of `no_ops`, `chains` and `transposes` defines rewrite rules, and lists them in `RULES` in the order in which they
are tried. `simplify` runs the first as `remove-no-ops`, and the other two as `shorten-chains`. To add a rule, write a
function with the `rule` decorator that proves what it needs, list it, and give it a case in the tests.

`checker_fixes` holds no rules. It has the repairs that constant folding makes so that `onnx`'s checker still accepts
the model.
"""
