"""The car's parameters, under f1tenth_gym's names and with its defaults."""

from functools import partial

from marlcore.compiled.settings import Setting

_parameter = partial(Setting, per_episode=True)

#: In the order of `vehicle` in racing_car.h.
VEHICLE = {
    "mu": _parameter(1.0489, "Friction coefficient.", low=0, high=10),
    "C_Sf": _parameter(4.718, "Front cornering stiffness, 1/rad.", low=0, high=100),
    "C_Sr": _parameter(5.4562, "Rear cornering stiffness, 1/rad.", low=0, high=100),
    "lf": _parameter(0.15875, "Centre of mass to front axle, m.", low=0.01, high=10),
    "lr": _parameter(0.17145, "Centre of mass to rear axle, m.", low=0.01, high=10),
    "h": _parameter(0.074, "Height of the centre of mass, m.", low=0, high=10),
    "m": _parameter(3.74, "Mass, kg.", low=0.01, high=1e4),
    "I": _parameter(0.04712, "Yaw inertia, kg m^2.", low=1e-4, high=1e5),
    "s_min": _parameter(-0.4189, "Steering lock to the right, rad.", low=-1.2, high=-0.01),
    "s_max": _parameter(0.4189, "Steering lock to the left, rad.", low=0.01, high=1.2),
    "sv_min": _parameter(-3.2, "Steering rate to the right, rad/s.", low=-20, high=-0.01),
    "sv_max": _parameter(3.2, "Steering rate to the left, rad/s.", low=0.01, high=20),
    "v_switch": _parameter(
        7.319, "Speed above which power limits the pull, m/s.", low=0.01, high=100
    ),
    "a_max": _parameter(9.51, "Greatest acceleration, m/s^2.", low=0.01, high=100),
    "v_min": _parameter(-5.0, "Top speed in reverse, m/s.", low=-100, high=-1e-8),
    "v_max": _parameter(20.0, "Top speed, m/s.", low=0.01, high=100),
    "width": _parameter(0.31, "Width of the body, m.", low=0.01, high=10),
    "length": _parameter(0.58, "Length of the body, m.", low=0.01, high=20),
}
