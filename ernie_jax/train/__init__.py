"""The stage controller, the mesh, the step, the loop, checkpoints and metrics."""
