"""Simulated agents, for the shared reader tests, the model test and the fault campaign."""

from importlib import import_module

from agentlogd_exporters import PROVIDERS


def simulator(provider):
    return import_module(f"{__name__}.{provider}").Simulator


def every_style():
    return [(provider, style) for provider in PROVIDERS for style in simulator(provider).styles]
