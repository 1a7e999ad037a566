"""Helpers that the ops of all families share. None of them is public.

There is one module for each part of an op's definition:

    attributes     Checks for `validate`, ONNX's names for attributes, and the attributes of a sliding window.
    checks         Checks of the inputs, for the shape rule `infer`.
    value_ranges   The least and greatest elements of index tensors, also for the shape rule.
    arrays         numpy helpers for the kernel `compute`, and checks of constant inputs for `can_fold`.
"""
