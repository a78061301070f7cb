"""The reverse pass of a nest of loops and branches, at the cost of what its steps touch.

`blocks` transposes each body, `residuals` chooses what to save, and `sweeps` writes the two passes, with `logs`.

    forward                           backward
    for i:                            for i in reverse:
        push(x[i])                        x[i] = pop()
        x[i] = x[i] * x[i - 1]            g = dx[i]; dx[i] = g * x[i - 1]; dx[i - 1] += g * x[i]

An array that is updated in place is never saved whole. If the backward sweep reads it, the forward one logs each
window before overwriting it, and the backward one puts the windows back. Both are made of ordinary ops on ordinary
arrays, so they differentiate again, and every back end and exporter takes them.
"""
