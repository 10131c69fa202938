"""A controller as C: export it, and swing a pendulum up from a C program. This needs a C compiler, `cc`."""

import subprocess
from pathlib import Path

import eqlctl

MAIN = r"""
#include <math.h>
#include <stdio.h>
#include "eqlctl.h"

static eqlctl_controller controller;

int main(void) {
  double state[] = {3.14, 0}, torque[EQLCTL_INPUTS], rate[2];
  eqlctl_reset(&controller);
  for (int step = 0; step < 400; step++) {
    int status = eqlctl_step(&controller, state, torque);
    if (eqlctl_stopped(&controller)) return 1;
    /* This loop stands in for the machine. On hardware, send the torque and read the sensors. */
    for (int part = 0; part < 100; part++) {
      eqlctl_rate(state, torque, rate);
      for (int k = 0; k < 2; k++) state[k] += rate[k] * EQLCTL_DT / 100;
    }
  }
  printf("After 8 s, cos(theta) is %.3f.\n", cos(state[0]));
  return cos(state[0]) < 0.999;
}
"""

rates = {"theta": "omega", "omega": "9.81*sin(theta) - 0.1*omega + 2*u"}
model = eqlctl.Model.from_equations(rates, inputs={"u": (-2, 2)}, dt=0.02, angles=["theta"])
eqlctl.export_c(eqlctl.MPC(model, target={"theta": 0}), "pendulum", start={"theta": 3.14})

Path("pendulum/main.c").write_text(MAIN)
subprocess.run(["cc", "-O1", "main.c", "eqlctl.c", "-lm", "-o", "demo"], cwd="pendulum", check=True)
subprocess.run(["./demo"], cwd="pendulum", check=True)
