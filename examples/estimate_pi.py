"""Integrates 4 / (1 + x^2) on a mesh, summing along one axis and then the other.

muster-run --nproc-per-node 4 examples/estimate_pi.py
"""

from array import array

import muster

world = muster.join()
mesh = world.mesh((-1, 2), names=("dp", "tp"), comms=True)

# Rank 0 prepares something, and the others wait until it has.
with world.priority("prepare"):
    if world.is_master:
        world.set("steps", "100000")
steps = int(world.get("steps"))

points = ((step + 0.5) / steps for step in range(world.rank, steps, world.size))
area = array("d", [sum(4 / (1 + x * x) for x in points) / steps])
for axis in mesh.names:
    mesh.comm(axis).allreduce(area)

world.print_on_master(f"pi is about {area[0]:.9f}, summed by {mesh.comm('tp').backend}")
world.leave()
