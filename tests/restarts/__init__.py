"""The restarts campaign: plan.py draws faults, run.py deals them, and job/ is what they hit."""
