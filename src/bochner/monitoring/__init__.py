"""Monitoring: does a period differ from the reference by more than its own periods do?"""
