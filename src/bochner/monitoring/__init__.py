"""Monitoring: does a period differ from the reference by more than its own periods do?

The reference's periods are the baseline. Each period is measured, scored and ranked among them.
"""
