"""The fault campaign: simulated agents work while the real daemon is mistreated.

python -m tests.campaign --kills 1000 --seed 7
"""
