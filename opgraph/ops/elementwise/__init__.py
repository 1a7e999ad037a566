"""The ops that compute each output element from the input elements at the same position.

Their shape rule is numpy's broadcasting, which they inherit from a class in `base`. So most of them only name a numpy
function and the element types that they take. Those that models use to compute sizes also say what they do to symbolic
elements, so that adding 1 to a tensor that holds `H` gives one that holds `H + 1`.

    base          `Unary`, `Binary` and `Variadic`, and the propagation of symbolic elements. Read this first.
    unary         Functions of one number, such as Exp, Abs and Floor.
    arithmetic    Add, Div, Pow, Max, Clip and the like.
    logic         Comparisons, boolean and bitwise ops, and Where.
    activations   Relu, Gelu and the other activation functions.
    casts         Cast, CastLike and BitCast.
"""
