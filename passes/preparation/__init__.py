"""From an imported model to quantised NHWC operators, whatever the target."""
