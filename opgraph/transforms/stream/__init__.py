"""Turns a model of whole recordings into one step of a stream.

In each step, every tensor that runs along time gets a fixed number of new positions. It lags behind the input by its
*delay*, because an op can compute a position only once its window is complete. The positions that an op needs from
earlier steps are kept in states, so nothing is computed twice. The step also counts where it is in the recording, so
that masks can put each layer's own padding at the true start and end. The design follows the pulsed models of
the inference engine tract.

A *recording* is the whole input along time, and a *position* is one index along that axis. The *old model* is the one
that is being converted.

- `driver` runs the stages: `source` prepares the model, `conversion` converts it, and `assembly` builds the step.
  If the model cannot stream, `parts` finds the largest part that could.
- `interface` and `report` describe the result. `runner` drives it, with the input that `recording` checks and holds.
- `timeline` knows how long each tensor is, and `clock` builds the nodes that say where a step lies in it.
- `streamed` describes a tensor that arrives in chunks, and `builder` keeps its history and reads windows from it.
- `converter` visits the nodes, and handles the pointwise ones. The ops that work along time have `rules`.
"""
