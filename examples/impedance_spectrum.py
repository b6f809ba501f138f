"""A simulated impedance spectrum: a resistor in series with a resistor and a capacitor in parallel."""

import numpy as np

import likelab as lk


def impedance(x, series, parallel, tau):
    return series + parallel / (1 + 2j * np.pi * x * tau)


circuit = lk.Curve(impedance, {"series": 10, "parallel": 50, "tau": 0.01})
circuit = circuit.derive(microfarads=lambda parallel, tau: 1e6 * tau / parallel)
hertz = np.geomspace(1, 1e4, 25)
ohms = lk.simulate(circuit, truth={"series": 20, "parallel": 100, "tau": 0.002, "sigma": 1}, x=hertz)

fit = lk.fit(circuit, x=hertz, y=ohms)
print(fit)
print(lk.intervals(fit))
