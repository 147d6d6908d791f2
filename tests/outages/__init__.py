"""The outages campaign: plan.py draws the faults, run.py injects them, and checks.py judges."""
