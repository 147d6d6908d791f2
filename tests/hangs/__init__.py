"""The hangs campaign: plan.py draws the faults, job/ suffers them, and run.py judges."""
