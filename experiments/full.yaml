# PACSRNet as the paper describes it. The recipe sets its size and schedule.
model:
  prompt_aware: true
