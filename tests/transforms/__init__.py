"""These tests cover the transforms that adapt a model to other inputs.

`og.make_batched` gives a model a batch axis, `og.accept_any_size` pads its inputs and crops its outputs, and
`og.tiling` runs it on a large input in parts. Each result is compared with runs of the original model.
"""
